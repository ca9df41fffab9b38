"""Where a written launch.sh no longer starts the job that the files beside it describe."""

from __future__ import annotations

import os
import re
import zlib
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.values import Position
from cfgx.job.job import Job
from cfgx.translator.draft import Draft
from cfgx.translator.own_code import launch_beside, starts_program_beside
from cfgx.translator.pytorch.read_train import Constants
from cfgx.translator.resuming import START
from cfgx.translator.starting_weights import MODEL_INPUT

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_STOP = "--stop-at-step"
_RUN_ANY_STEP = ("python", "srun", "mpirun")


def read_launch_of_module(job: Job, draft: Draft, program: Source | None) -> None:
    """For a job that is read from its setup module. Call it once that and train.py are read."""
    script, launch = job.script_beside, launch_beside(job)
    if script is None:
        return
    if launch is None:
        _doubt(
            draft, "program", "none", Position(script.source.path), "cannot confirm that it starts train.py"
        )
        return
    if program is None or not starts_program_beside(script, launch):
        found = script.script(launch)
        why = "is not the train.py that was read" if found else "is not found"
        _doubt(draft, "program", _described(launch, found), launch.position, f"what it starts {why}")
        return
    _read_ranks(draft, launch)
    for flag in _flags(launch):
        if f'"{flag}"' not in program.text and f"'{flag}'" not in program.text:
            _doubt(draft, flag, _value(launch, flag), launch.position, "train.py has no flag of this name")
    _read_variables(draft, launch, job.source.text + program.text)
    _read_stop(draft, launch)
    _read_other_launches(draft, script, launch)


def read_launch_of_program(job: Job, draft: Draft, program: Source) -> None:
    """For Megatron and the Trainer, whose readers take the program, flags and ranks from launch.sh."""
    launch = job.chosen
    if launch is None:
        return
    declared = re.findall(r'add_argument\(\s*"(--[\w-]+)"', program.text)
    for flag in _flags(launch):
        setting = draft.settings.get(flag)
        is_known = flag in declared or (setting is not None and bool(setting.keys))
        if not is_known and (whole := next((each for each in declared if each.startswith(flag)), None)):
            _doubt(draft, flag, _value(launch, flag), launch.position, f"train.py takes it for {whole}")
    _read_batch(draft, launch, program)
    _read_variables(draft, launch, program.text)
    _read_stop(draft, launch)
    if "launch" not in job.given:
        _read_other_launches(draft, job, launch)


def _doubt(draft: Draft, name: str, value: object, position: Position, note: str) -> None:
    draft.mark(draft.state(f"launch.sh: {name}", value, position), "unread", note)


def _flags(launch: Launch) -> list[str]:
    return [word.prefix.partition("=")[0] for word in launch.arguments if word.prefix.startswith("--")]


def _value(launch: Launch, flag: str) -> str | bool:
    word = launch.argument(flag)
    return word.shown if word else True


def _described(launch: Launch, found: Source | None) -> str:
    """With a checksum, so that two programs of one name are not taken for the same."""
    name = os.path.basename(launch.script.shown)
    return f"{name} (CRC {zlib.crc32(found.text.encode(errors='replace')):08x})" if found else name


def _read_ranks(draft: Draft, launch: Launch) -> None:
    stated = draft.settings.get("WORLD_SIZE")
    world = stated.value if stated else draft.plan.parallel.world
    if isinstance(launch.world, int) and isinstance(world, int) and launch.world != world:
        note = f"it starts {launch.world} ranks, but train_setup.py accepts only {world}"
        _doubt(draft, "ranks", launch.world, launch.world_position, note)
        hint = "Undo the edit, and convert or rescale the job for that many GPUs."
        draft.report("warning", "not-compared", f"launch.sh: {note}", launch.world_position, hint)


def _read_batch(draft: Draft, launch: Launch, program: Source) -> None:
    if "GLOBAL_BATCH" not in program.text or not isinstance(launch.world, int):
        return
    batch, wanted = draft.plan.batch, Constants(draft, program).value("GLOBAL_BATCH")
    if batch.micro and batch.accumulation and isinstance(wanted, int):
        given = batch.micro * batch.accumulation * launch.world
        if given != wanted:
            note = f"train.py accepts only a global batch of {wanted}"
            _doubt(draft, "global batch", given, launch.position, note)


def _read_variables(draft: Draft, launch: Launch, code: str) -> None:
    for name, word in launch.environment.items():
        start = draft.settings.get(MODEL_INPUT) if name == MODEL_INPUT else None
        if start is not None:
            if isinstance(word.value, str) or isinstance(start.value, str):
                start.value, start.position = word.value, word.position
        elif name != START and isinstance(word.value, str) and f'os.environ["{name}"]' in code:
            _doubt(
                draft,
                name,
                word.value,
                word.position,
                "it provides a required input, which cfgx does not follow",
            )


def _read_stop(draft: Draft, launch: Launch) -> None:
    stop, steps = launch.argument(_STOP), draft.plan.run.steps
    if stop is not None and not (steps and stop.shown.isdecimal() and int(stop.shown) >= steps):
        _doubt(
            draft,
            _STOP,
            stop.shown,
            stop.position,
            "the job stops at this step each time that it starts, so the run may never finish",
        )


def _read_other_launches(draft: Draft, script: Job, launch: Launch) -> None:
    """A plain Python step, such as one that prepares the data, is none unless it stands beside train.py."""
    others = []
    for other in script.launches:
        if _command(other) == _command(launch):
            continue  # the launch itself, or a retry
        found = script.script(other)
        is_beside = found is not None and os.path.dirname(found.path) == os.path.normpath(script.folder)
        if is_beside or other.launcher not in _RUN_ANY_STEP:
            words = [word.shown for word in other.arguments if word.shown not in _command(launch)]
            others.append((" ".join([_described(other, found), *words]), other.position))
    if others:
        text = "; ".join(dict.fromkeys(command for command, _ in others))
        _doubt(draft, "another launch", text, others[0][1], "only one launch is read")


def _command(launch: Launch) -> list[str]:
    return [word.shown for word in (launch.script, *launch.arguments)]
