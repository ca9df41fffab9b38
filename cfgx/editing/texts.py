"""The files of one job, and the places in them that a name can stand for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.values import Position
from cfgx.editing import json_text, shell_text, yaml_text
from cfgx.editing.blocks import BlockEntry, KeyedBlock
from cfgx.editing.shell_text import FlagText
from cfgx.editing.spans import Span, Syntax, bare_name, line_of
from cfgx.job.job import kind_of
from cfgx.translator.reading import Reading

if TYPE_CHECKING:
    from cfgx.editing.python_text import PythonText


@lru_cache(maxsize=32)
def _python(path: str, text: str) -> PythonText:
    from cfgx.editing.python_text import PythonText

    return PythonText(path, text)


@lru_cache(maxsize=32)
def _blocks(path: str, text: str, syntax: Syntax) -> list[KeyedBlock]:
    if syntax == "python":
        return _python(path, text).blocks()
    if syntax == "yaml":
        return yaml_text.blocks(path, text)
    return json_text.blocks(path, text, embedded=syntax == "shell")


def _syntax(source: Source) -> Syntax:
    kind = kind_of(source)
    return "shell" if kind == "flags" else kind


class Texts:
    """The texts of a job's files, to search for the places that an edit may go.

    `reading` must have been made with a `Files` of its own, which then knows what was opened.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        files, entry = reading.job.files, os.path.normpath(reading.path)
        paths = sorted(files.opened, key=lambda path: (path != entry, path))
        sources = [source for source in map(files.read, paths) if source and not source.path.endswith(".txt")]
        sources = sources if sources and sources[0].path == entry else [reading.job.source, *sources]
        self.text = {source.path: source.text for source in sources}
        self.syntax = {source.path: _syntax(source) for source in sources}

    def of(self, span: Span) -> str:
        return self.text[span.path][span.start : span.end]

    def paths(self, syntax: Syntax) -> list[str]:
        return [path for path in self.text if self.syntax[path] == syntax]

    def python(self, path: str) -> PythonText:
        return _python(path, self.text[path])

    def blocks(self) -> list[KeyedBlock]:
        return [block for path, text in self.text.items() for block in _blocks(path, text, self.syntax[path])]

    def distance(self, path: str, offset: int, position: Position | None) -> tuple[bool, int]:
        """A key for sorting places by how near they are to `position`."""
        if position is None or os.path.normpath(position.path) != path:
            return True, 0
        return False, abs(line_of(self.text[path], offset) - position.line)

    def flags(self, name: str, near: Position | None = None) -> list[FlagText]:
        found = [
            flag for path in self.paths("shell") for flag in shell_text.flags(path, self.text[path], name)
        ]
        return sorted(found, key=lambda flag: self.distance(flag.path, flag.start, near))

    def entries(self, key: str, near: Position | None = None) -> list[tuple[KeyedBlock, BlockEntry]]:
        found = [
            (block, entry)
            for block in self.blocks()
            for entry in reversed(block.entries)
            if entry.key and bare_name(entry.key) == bare_name(key)
        ]
        return sorted(found, key=lambda pair: self.distance(pair[0].path, pair[1].start, near))

    def options(self, name: str) -> list[str]:
        """The flags by which a train script takes `args.name`."""
        return [flag for path in self.paths("python") for flag in self.python(path).options.get(name, ())]

    def definitions(self, name: str, user: Span) -> Iterator[Span]:
        """What may give its value to a name that is used at `user`, the likeliest first."""
        if user.syntax == "python":
            for option in self.options(name):
                yield from (span for flag in self.flags(option) for span in flag.values[:1])
            for path in sorted(self.paths("python"), key=lambda path: path != user.path):
                yield from self.python(path).definitions.get(name, ())
            yield from (entry.value for block, entry in self.entries(name) if block.syntax != "python")
        elif user.syntax == "yaml":
            yield from (entry.value for _, entry in self.entries(name) if entry.value != user)
        job = self.reading.job
        last = job.shell.variables.get(name) if job.kind == "shell" else None
        found = [span for p in self.paths("shell") for span in shell_text.definitions(p, self.text[p], name)]
        found.reverse()  # The last assignment wins.
        near = last.position if last else None
        yield from sorted(found, key=lambda span: self.distance(span.path, span.start, near))
