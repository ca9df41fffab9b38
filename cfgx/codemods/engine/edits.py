"""What is to be done to one file, as plain data that another process can apply."""

from __future__ import annotations

import re
import textwrap
import traceback
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cfgx.base.edits import TextEdit, splice
from cfgx.codemods.engine.module import NodeSpan

PREFIX = "TODO(cfgx)"
FAULT_HINT = "Migrate it by hand, and report this."
WIDTH = 100
MARKER = re.compile(r"\0(\d+) (\d+) (\d+) (\d+) ([^\0]*)\0")
"""Stands in new code for an expression of the file, by its span and its text."""

EditKind = Literal["expression", "call", "statement", "before", "after", "comment"]


class NodeEdit(NamedTuple):
    """An edit to a node of a Python file, which libcst makes in the file's own layout.

    A `call` has the callee's new code, or "", then pairs of an argument and what becomes of it.
    """

    kind: EditKind
    span: NodeSpan
    code: tuple[str, ...]


@dataclass
class FileEdits:
    """All that the jobs together want done to one file."""

    path: str
    text: str
    encoding: str
    is_python: bool
    release: str | None = None
    """The target's, if one was named."""
    edits: list[NodeEdit] = field(default_factory=list)
    text_edits: list[TextEdit] = field(default_factory=list)
    text_todos: list[TextEdit] = field(default_factory=list)
    """These two are for a file that is not Python."""
    imports: list[str] = field(default_factory=list)
    late_imports: list[str] = field(default_factory=list)
    """Lines that extend `sys.path`, and the imports that need them."""
    local_imports: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    """Of both kinds, those that go into a function, by the start of the statement that they join."""
    first_party: set[str] = field(default_factory=set)
    """Top-level modules that an import sorter finds at the repository's root."""
    siblings: set[str] = field(default_factory=set)
    """The repository's other top-level modules that the file imports."""
    definitions: list[str] = field(default_factory=list)
    starred: dict[str, set[str]] = field(default_factory=dict)
    """For each library that is imported with `*`, the names that the file took from it."""
    retired: set[str] = field(default_factory=set)
    """Packages whose unused imports go, even those that were unused before."""
    exported: set[str] = field(default_factory=set)
    """Names that other files import from this one."""


class EditError(Exception):
    """The edits cannot be made safely."""


def fault_message(error: Exception) -> str:
    """Names the place in cfgx, since no traceback is shown."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    said = " ".join(str(error).split())[:200]
    return f"cfgx itself failed in {frame.name}, with {type(error).__name__}: {said}".rstrip(": ")


def todo_comment(code: str, message: str, hint: str) -> tuple[str, ...]:
    text = f"{PREFIX} {code}: {message}. {hint}".strip()
    lines = textwrap.wrap(
        text, WIDTH - 16, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return tuple(f"# {line}".encode("ascii", "backslashreplace").decode() for line in lines)


def edited_text(file: FileEdits) -> str:
    """A file that is not Python, with its edits made. It holds each TODO once. Raises OverlapError."""
    newline = "\r\n" if "\r\n" in file.text else "\n"
    edits = [edit._replace(new=edit.new.replace("\n", newline)) for edit in file.text_edits]
    todos: list[TextEdit] = []
    for todo in sorted(file.text_todos, key=lambda todo: todo.start, reverse=True):
        new = todo.new.replace("\n", newline)
        if new not in file.text and not any(new in other.new for other in todos):
            todos.insert(0, todo._replace(new=new))
    return splice(file.text, [*todos, *edits])
