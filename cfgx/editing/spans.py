"""Stretches of a file's text."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from cfgx.base.edits import TextEdit

Syntax = Literal["shell", "json", "yaml", "python"]


class Span(NamedTuple):
    """The text that gives something its value. `syntax` is how a value is written there."""

    path: str
    start: int
    end: int
    syntax: Syntax

    def replaced_by(self, new: str) -> TextEdit:
        return TextEdit(self.path, self.start, self.end, new)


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
