"""The ways in which a checkpoint is refused. Each message names the file or the tensor."""

from os import PathLike

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

NOT_WHOLE = "checkpoint-not-whole"


def not_whole(path: str | PathLike[str], message: str) -> CfgxError:
    """A file is missing, cut or damaged."""
    hint = "Copy the checkpoint again, or use that of an earlier step."
    return CfgxError(NOT_WHOLE, message, Position(str(path)), hint)


def unsupported(path: str | PathLike[str], message: str, hint: str = "") -> CfgxError:
    """It may be whole, but has a layout that cannot be read or written."""
    return CfgxError("unsupported-checkpoint", message, Position(str(path)), hint)


def mismatch(path: str | PathLike[str], message: str, hint: str = "") -> CfgxError:
    """It does not belong to the job, or its parts contradict one another."""
    return CfgxError("checkpoint-mismatch", message, Position(str(path)), hint)
