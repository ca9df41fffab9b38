"""What cfgx tells the user: findings on a job, and the error that stops a command."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cfgx.base.values import Position

Severity = Literal["error", "warning", "info"]
FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that cfgx tells the user about a job, with its place and a next step.

    An error means that the framework would refuse; a warning, that it would run something unmeant.
    """

    code: str
    severity: Severity
    message: str
    position: Position | None = None
    hint: str = ""
    about: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The settings that it is about, as the job spells them, or the Plan keys. No code parses `message`."""

    def as_warning(self, consequence: str) -> Finding:
        """For an error in a file that the job can be read without."""
        return replace(self, severity="warning", message=f"{self.message}; {consequence}")

    def to_json(self) -> dict[str, object]:
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "path": self.position.path if self.position else None,
            "line": (self.position.line or None) if self.position else None,
            "hint": self.hint or None,
        }


class CfgxError(Exception):
    """The command could not run: bad usage, unreadable input or a missing fact. Nothing was written."""

    def __init__(
        self,
        code: str,
        message: str,
        position: Position | None = None,
        hint: str = "",
        related: Sequence[Finding] = (),
        needs: Sequence[str] = (),
    ) -> None:
        """`needs` would let it run: options such as `--world-size`, or names for `--set`."""
        super().__init__(f"{position}: {message}" if position else message)
        self.finding = Finding(code, "error", message, position, hint)
        self.findings = [self.finding, *related]
        self.needs = list(needs)

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can be raised in one process, and caught in another."""
        own = self.finding
        return type(self), (own.code, own.message, own.position, own.hint, self.findings[1:], self.needs)

    def to_json(self) -> dict[str, object]:
        return {"findings": [finding.to_json() for finding in self.findings], "needs": self.needs}


def unwritable(what: str, error: OSError, position: Position | None = None) -> CfgxError:
    reason, hint = error.strerror, "Check the folder's permissions."
    if error.errno in FULL_DISK:
        reason, hint = f"the disk is full ({error.strerror})", "Free some space, or write to another disk."
    elif error.errno == errno.EPIPE:
        reason, hint = (
            "the pipe was closed",
            "The program that reads it stopped early. Write to a file to get all of it.",
        )
    return CfgxError("unwritable", f"cannot write {what}: {reason}", position, hint)


def internal_error(error: Exception, position: Position | None = None) -> CfgxError:
    message = f"cfgx itself failed: {type(error).__name__}: {error}"
    return CfgxError(
        "internal-error", message, position, "Run it again with --debug, and report the traceback."
    )
