"""Sentences that a driver adds to the verdict, from wherever it is in its task."""

from __future__ import annotations

LEFT_OUT = "left out: "

notes: list[str] = []
gaps: list[str] = []
unknown: list[str] = []  # joins `Facts.unknown`


def note(sentence: str) -> None:
    """Name something that was stood in for, without changing what is verified."""
    if sentence not in notes:
        notes.append(sentence)


def left_out(what: str) -> None:
    """Name a part of the job that only changes its speed or memory, and that was not run."""
    note(LEFT_OUT + what)


def gap(sentence: str) -> None:
    """Name something that could not be run. The verdict is then partial at best."""
    if sentence not in gaps:
        gaps.append(sentence)
