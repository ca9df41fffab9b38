"""What `check` left unread, so that it never reports a clean result for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cfgx.translator.reading import Reading

_MISSING_CODE = ("script-missing", "script-not-found")
_FILE_INPUTS = ("deepspeed_config", "accelerate_config", "config", "arguments")


class Skipped(NamedTuple):
    """A file that may hold a job, and that was not checked, or only in part."""

    path: str
    reason: str


def unread_parts(reading: Reading) -> Iterator[Skipped]:
    """The scripts and configs that a job names, and that were not found."""
    reasons = [finding.message for finding in reading.findings if finding.code in _MISSING_CODE]
    reasons += [
        origin.detail
        for origin in reading.origins.values()
        if origin.kind == "unknown" and any(name in _FILE_INPUTS for name in origin.inputs)
    ]
    for reason in reasons[:1]:
        yield Skipped(reading.path, f"only a part of the job was read: {reason}")
