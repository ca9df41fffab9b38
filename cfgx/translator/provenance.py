"""Whether a job's Python is cfgx's own output, which a smoke run may import without being asked to."""

from __future__ import annotations

import os

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.codegen.written_files import edits_in, is_own_code
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.reading import Reading

# A smoke run gives `build_model` a config of its own, so it does not see which one the job would load.
CHOOSE_THE_MODEL = ("MODEL_FOLDER", "ADDITIONS", "build_model")


def edited_code(reading: Reading) -> dict[str, str]:
    """The definitions of a setup module or an entry.py that are not cfgx's own, each with its code."""
    own = reading.native.get("module") or reading.native.get("entry")
    source = reading.job.files.read(own) if own else None
    if source is None:
        return {}
    return edits_in(DIALECTS[reading.dialect].folder, os.path.basename(source.path), source.text)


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
