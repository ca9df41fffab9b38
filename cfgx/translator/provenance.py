"""Whether a job's Python is cfgx's own output, which a smoke run may import without being asked to."""

from __future__ import annotations

import os
from typing import NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.codegen.written_files import edits_in, is_own_code, is_own_file
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.read import TRAIN_PROGRAM, program_beside
from cfgx.translator.reading import Reading
from cfgx.translator.starting_weights import starting_weights

# A smoke run gives `build_model` a config of its own, so it does not see which one the job would load.
CHOOSE_THE_MODEL = ("MODEL_FOLDER", "ADDITIONS", "build_model")
_PROGRAM_FOLDERS = {"megatron": "pretrain", "huggingface": "trainer"}


def edited_code(reading: Reading) -> dict[str, str]:
    """The definitions of a setup module or an entry.py that are not cfgx's own, each with its code."""
    own = reading.native.get("module") or reading.native.get("entry")
    source = reading.job.files.read(own) if own else None
    if source is None:
        return {}
    return edits_in(DIALECTS[reading.dialect].folder, os.path.basename(source.path), source.text)


class ProgramChanges(NamedTuple):
    """The code in a written train.py that is not cfgx's own, by the name of its definition."""

    edits: dict[str, str]
    fillings: dict[str, str]
    """The functions that were left for the user, once they are filled in."""


def _program(reading: Reading) -> tuple[str, Source | None]:
    """The folder of the template that the job's train.py was written from, and that file."""
    if reading.native.get("module"):
        return "job", program_beside(reading.job)
    path = reading.native.get("written_program")
    return _PROGRAM_FOLDERS.get(reading.dialect, ""), reading.job.files.read(path) if path else None


def program_changes(reading: Reading) -> ProgramChanges:
    folder, source = _program(reading)
    if source is None or is_own_file(f"{folder}/train", source.text):
        return ProgramChanges({}, {})
    from cfgx.codegen.fillings import part_fillings

    left = _left_for_user(reading, source)
    fillings, rest = part_fillings(source.text, left)
    filled = {name: code for name, code in fillings.items() if "raise NotImplementedError(" not in code}
    if is_own_file(f"{folder}/train", rest, left):
        return ProgramChanges({}, filled)
    return ProgramChanges(edits_in(folder, TRAIN_PROGRAM, rest, left) or {"constants": rest}, filled)


def _left_for_user(reading: Reading, source: Source) -> list[str]:
    left = ["load_data", "add_data_arguments"] if "def load_data(" in source.text else []
    has_stock_model = reading.job.model is not None and '"architectures"' in reading.job.model.text
    if "def build_model(" in source.text and not has_stock_model and starting_weights(reading) is None:
        left.append("build_model")
    return left


def edited_files(reading: Reading) -> list[str]:
    """The written programs that hold code of the user's, and so may not be run without being asked to."""
    folder, source = _program(reading)
    return [TRAIN_PROGRAM] if source and not is_own_file(f"{folder}/train", source.text) else []


def is_unedited(reading: Reading, files: Files) -> bool:
    """Whether each Python file is what this or an earlier release writes, but for the values of constants.

    The code itself is compared, since any file could claim in a comment to be generated.
    """
    own = reading.native.get("module") or reading.native.get("entry")
    if not own or not reading.consistent:
        return False

    def read(name: str) -> str | None:
        source = files.read(os.path.join(os.path.dirname(own), name))
        return None if source is None else source.text

    try:
        return is_own_code(DIALECTS[reading.dialect].folder, os.path.basename(own), read)
    except CfgxError:
        return False
