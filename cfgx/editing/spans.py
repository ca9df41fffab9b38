"""Stretches of a file's text, and edits to them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Syntax = Literal["shell", "json", "yaml", "python"]


class Span(NamedTuple):
    """The text that gives something its value. `syntax` is how a value is written there."""

    path: str
    start: int
    end: int
    syntax: Syntax


class Edit(NamedTuple):
    path: str
    start: int
    end: int
    new: str


def splice(text: str, edits: Iterable[Edit]) -> str:
    for edit in sorted(set(edits), reverse=True):
        text = text[: edit.start] + edit.new + text[edit.end :]
    return text


def line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def line_end(text: str, offset: int) -> int:
    end = text.find("\n", offset)
    return len(text) if end < 0 else end


def line_offsets(text: str) -> list[int]:
    """Where each line starts, and then where the text ends."""
    return [0, *(match.end() for match in re.finditer("\n", text)), len(text)]


def indent_before(text: str, offset: int) -> str | None:
    """The blanks before `offset`; None unless it is the first thing on its line."""
    before = text[line_start(text, offset) : offset]
    return None if before.strip() else before


def bare_name(name: str) -> str:
    """What `--micro-batch-size` and `micro_batch_size` have in common."""
    return name.lstrip("-").replace("-", "_")
