"""Finding a folder's format, and opening it. No tensor is read, and torch is not needed."""

from dataclasses import replace
from pathlib import Path

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

from .errors import not_whole, unsupported
from .formats import FORMATS, reader
from .fusing import unfused
from .notes import with_notes
from .state import JobFacts, RunState
from .storage.files import MALFORMED


def locate_checkpoint(folder: Path) -> tuple[str, Path]:
    """Its format, and the folder of its newest step."""
    if not folder.is_dir():
        problem = "it is not a directory" if folder.exists() else "there is no such directory"
        raise CfgxError("no-checkpoint", problem, Position(str(folder)), "Give a checkpoint's directory.")
    for name in FORMATS:
        if found := reader(name).locate(folder):
            return name, found
    hint = "cfgx reads the checkpoints of Megatron, DeepSpeed, ColossalAI's Booster and the Trainer."
    raise CfgxError("no-checkpoint", "it holds no checkpoint of a known format", Position(str(folder)), hint)


def open_checkpoint(folder: Path, job: JobFacts | None = None, *, own_counts: bool = False) -> RunState:
    """`job` is the one that saved it. With `own_counts`, the progress is what the format itself holds."""
    try:
        name, step = locate_checkpoint(folder)
        job = job or JobFacts()
        state = reader(name).read(step, job)
        noted = _with_buffers(unfused(with_notes(state), job.config), job)
        return replace(noted, progress=state.progress) if own_counts else noted
    except OSError as error:
        raise not_whole(error.filename or folder, f"cannot read it: {error.strerror}") from error
    except MALFORMED as error:
        raise unsupported(folder, f"its contents have an unknown structure ({error!r})") from error


def _with_buffers(state: RunState, job: JobFacts) -> RunState:
    """A state dict does not mark them, but the job's classes register them."""
    trained = {name for group in state.groups for name in group.names} | set(state.tied.values())
    found = {
        name: slots["weight"]
        for name, slots in state.parameters.items()
        if name.rpartition(".")[2] in job.native.get("buffers", ())
        and len(slots) == 1
        and name not in trained
    }
    parameters = {name: slots for name, slots in state.parameters.items() if name not in found}
    return replace(state, parameters=parameters, buffers=state.buffers | found)
