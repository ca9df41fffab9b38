"""What the smoke run is told about starting a job: its train.py, and the places of its data."""

from __future__ import annotations

import os
from typing import Any, Literal

from cfgx.translator.data import PLACES
from cfgx.translator.driver_input import JobToStart, model_config_of
from cfgx.translator.own_code import launch_beside, own_launch, own_source
from cfgx.translator.provenance import CHOOSE_THE_MODEL, edited_code, edited_files, program_changes
from cfgx.translator.read import TRAIN_PROGRAM
from cfgx.translator.reading import Reading

_ANY_SPLIT = "90,10,0"  # for both sides, where a variable gives it


def job_to_start(reading: Reading) -> JobToStart:
    plan, program, words = reading.plan, _program(reading), _words(reading)
    return {
        "data": plan.data.kind or (_kind_once_edited(reading, program, words) if program else None),
        "has_ramp": bool(plan.batch.ramp),
        "counts_samples": "--train-samples" in words,
        "resets_attention": plan.data.reset_attention is not False,
        "places": _places(words),
        "model_config": _config_of_edited_builder(reading) if program else None,
        "program": program and os.path.abspath(program),
        "code": _code(reading) if program else "written",
    }


def _program(reading: Reading) -> str | None:
    """The train.py that cfgx wrote, edited or not. A script of the user's own cannot be told to stop."""
    if written := reading.native.get("written_program"):
        return written
    job = reading.job
    source = job.beside(TRAIN_PROGRAM) if reading.native.get("module") else own_source(job)
    is_written = source and os.path.basename(source.path) == TRAIN_PROGRAM and "--stop-at-step" in source.text
    return source.path if source and is_written else None


def _code(reading: Reading) -> Literal["written", "filled", "edited"]:
    if not (reading.native.get("written_program") or reading.native.get("module")):
        return "edited"
    if not edited_files(reading):
        return "written"
    return "edited" if program_changes(reading).edits else "filled"


def _kind_once_edited(reading: Reading, program: str, words: list[str]) -> str | None:
    """Edited code for the data is not read. While it uses Megatron's builder, a run can still follow it."""
    source = reading.job.files.read(program)
    text = source.text if source else ""
    if "BlendedMegatronDatasetBuilder" not in text and "build_gpt_datasets" not in text:
        return None
    if any(PLACES[flag].startswith("data.blend") for flag in _places(words)):
        return "indexed"
    return "mock" if "MockGPTDataset" in text or "--mock-data" in words else None


def _config_of_edited_builder(reading: Reading) -> dict[str, Any] | None:
    edits = {name: code for name, code in edited_code(reading).items() if name in CHOOSE_THE_MODEL}
    reads_config = edits.keys() == {"build_model"} and "MODEL_FOLDER" in edits["build_model"]
    return model_config_of(reading.job.model) if reads_config else None


def _words(reading: Reading) -> list[str]:
    """The program's arguments, with `${NAME}` for what the launch leaves to a variable."""
    launch = own_launch(reading.job)
    if launch is None and reading.native.get("module"):
        launch = launch_beside(reading.job)
    if launch is None:
        argv = dict(reading.native).get("argv")
        return argv if isinstance(argv, list) else []
    words = (word.shown for word in launch.arguments)
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _places(words: list[str]) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    flag = ""
    for word in words:
        if word.startswith("--"):
            flag = word.replace("_", "-")
            places[flag] = []
        elif flag:
            places[flag].append(_ANY_SPLIT if flag == "--split" and "$" in word else word)
    return {flag: values for flag, values in places.items() if flag in PLACES and values}
