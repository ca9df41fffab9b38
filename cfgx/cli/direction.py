"""`SOURCE->TARGET FILE`, also as it arrives when the shell has eaten the arrow."""

import os
import stat
import sys
from typing import NamedTuple

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position

_USAGE = "Write `cfgx convert 'megatron->colossalai' FILE`, or give --from and --to."


class Direction(NamedTuple):
    source: str | None
    target: str
    path: str
    shell_note: Finding | None = None
    """Set where the arrow was not quoted."""


def parse_direction(words: list[str], source: str | None, target: str | None) -> Direction:
    if len(words) == 1 and target is not None:
        return Direction(source, target, words[0])
    if len(words) != 2:
        raise CfgxError("usage", "convert takes a direction and one file", hint=_USAGE)
    arrow, path = words[0].replace("\u2192", "->"), words[1]
    left, found, right = arrow.partition("->")
    note = None
    if not found and arrow.endswith("-"):
        left, right, note = arrow[:-1], *_target_of_redirection(arrow)
    elif not found:
        raise CfgxError("usage", f"{arrow!r} is not SOURCE->TARGET", hint=_USAGE)
    left, right = left.strip(), right.strip()
    for option, named, arrowed in (("--from", source, left), ("--to", target, right)):
        if named and arrowed and named.partition("@")[0] != arrowed.partition("@")[0]:
            raise CfgxError(
                "usage", f"{option} {named} contradicts {left}->{right}", hint="Give only one of them."
            )
    return Direction(source or left or None, target or right, path, note)


def arrow_was_eaten(words: list[str]) -> bool:
    return any(word.endswith("-") and word != "-" for word in words) and _output_file() is not None


def _target_of_redirection(arrow: str) -> tuple[str, Finding]:
    path = _output_file()
    if path is None:
        raise CfgxError("usage", f"the shell took the rest of `{arrow}>...` as a redirection", hint=_USAGE)
    target = os.path.basename(path)
    message = "the arrow was not quoted, so the shell created this empty file; its name is used as the target"
    return target, Finding(
        "unquoted-arrow",
        "warning",
        message,
        Position(target),
        f"Remove the file. Next time, write '{arrow}>{target}'.",
    )


def _output_file() -> str | None:
    """The regular file that standard output goes to, where the system tells."""
    try:
        if not stat.S_ISREG(os.fstat(1).st_mode):
            return None
        if sys.platform == "darwin":
            import fcntl

            return os.fsdecode(fcntl.fcntl(1, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink("/proc/self/fd/1")
    except OSError:
        return None
