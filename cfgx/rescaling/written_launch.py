"""The counts in the launch.sh of a written job."""

from __future__ import annotations

from difflib import SequenceMatcher

from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.job.job import LAUNCH_FILE
from cfgx.memory.hardware import Hardware
from cfgx.rescaling.planning import replanned
from cfgx.rescaling.shapes import NodeShape
from cfgx.translator.launch.guards import Guard
from cfgx.translator.launch.variables import FIXED
from cfgx.translator.read import program_beside
from cfgx.translator.reading import Reading
from cfgx.translator.write import write_job

_NODE_COUNT = "SLURM_JOB_NUM_NODES"


def with_launch_beside(editor: Editor, world: int, hardware: Hardware) -> Editor:
    """For a job that is read from its setup module. The user's own edits of launch.sh stay."""
    reading = editor.reading
    script = reading.job.beside(LAUNCH_FILE) if program_beside(reading.job) else None
    moved = replanned(reading, world, hardware) if script else None
    if script is None or moved is None:
        return editor
    patched = _patched(script.text.splitlines(keepends=True), _lines(reading), _lines(moved))
    return editor.having({script.path: "".join(patched)})


def with_node_guard(editor: Editor, old: NodeShape, new: NodeShape) -> Editor:
    """A written launch.sh refuses an allocation of another size than it was written for."""
    source = editor.reading.job.source
    before, after = (Guard(FIXED, _NODE_COUNT, str(shape.nodes)).line + "\n" for shape in (old, new))
    lines = source.text.splitlines(keepends=True)
    if before not in lines or not new.nodes:
        return editor
    return editor.having({source.path: "".join(after if line == before else line for line in lines)})


def _lines(reading: Reading) -> list[str]:
    target = f"{reading.dialect}@{reading.release or 'latest'}"
    output = write_job(reading, target, folder=reading.job.folder or ".")
    return output.files[LAUNCH_FILE].splitlines(keepends=True)


def _patched(lines: list[str], old: list[str], new: list[str]) -> list[str]:
    """`lines`, with the changes that turn `old` into `new`."""
    blocks = SequenceMatcher(None, old, lines, autojunk=False).get_matching_blocks()
    places = {first + offset: place + offset for first, place, size in blocks for offset in range(size)}
    patched = list(lines)
    for tag, start, end, low, high in reversed(SequenceMatcher(None, old, new, autojunk=False).get_opcodes()):
        if tag == "equal":
            continue
        # An insertion goes after the line before it.
        at = places.get(start) if start < end else places.get(start - 1, 0) + 1
        if at is None or lines[at : at + end - start] != old[start:end]:
            raise CannotEdit(f"{LAUNCH_FILE} no longer has the line `{old[start].strip()}`")
        patched[at : at + end - start] = new[low:high]
    return patched
