"""What is to be done to one file, as plain data that another process can apply."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cfgx.codemods.engine.module import Span

PREFIX = "TODO(cfgx)"
WIDTH = 100
MARKER = re.compile(r"\0(\d+) (\d+) (\d+) (\d+) ([^\0]*)\0")
"""Stands in new code for an expression of the file, by its span and its text."""

Kind = Literal["expression", "call", "statement", "before", "after", "comment", "text"]


class Edit(NamedTuple):
    """`call` has the callee's new code, or "", then pairs of an argument and what becomes of it."""

    kind: Kind
    span: Span
    code: tuple[str, ...]


@dataclass
class FileEdits:
    path: str
    text: str
    encoding: str
    is_python: bool
    edits: list[Edit] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    definitions: list[str] = field(default_factory=list)
    retired: set[str] = field(default_factory=set)
    """Packages whose unused imports go, even those that were unused before."""
    exported: set[str] = field(default_factory=set)
    """Names that other files import from this one."""


class EditError(Exception):
    """The edits cannot be made safely."""


def todo_comment(code: str, message: str, hint: str) -> tuple[str, ...]:
    text = f"{PREFIX} {code}: {message}. {hint}".strip()
    lines = textwrap.wrap(
        text, WIDTH - 16, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return tuple(f"# {line}".encode("ascii", "backslashreplace").decode() for line in lines)


def splice(file: FileEdits) -> str:
    """Apply the edits of a file that is not Python. Their spans are (0, offset, 0, offset)."""
    text, limit = file.text, len(file.text)
    newline = "\r\n" if "\r\n" in text else "\n"
    for kind, (_, start, _, end), code in sorted(file.edits, key=lambda edit: edit.span, reverse=True):
        if end > limit:
            raise EditError("two edits overlap")
        if kind == "comment":
            indent = re.match(r"[ \t]*", text[start:])
            new = "".join(f"{indent[0] if indent else ''}{line}{newline}" for line in code)
            new = "" if new in text else new
        else:
            new = code[0].replace("\n", newline)
        text, limit = text[:start] + new + text[end:], start
    return text
