"""What a launch script starts, in a form that can be compared before and after an edit."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, cast

from cfgx.base.files import Files, Source
from cfgx.base.values import Position, Unknown
from cfgx.editing.editor import Editor
from cfgx.job.job import LAUNCH_CHOICE, LAUNCH_INDEX
from cfgx.job.launch import Launch, find_launches
from cfgx.job.launch.launchers import LAUNCHER_PROGRAMS
from cfgx.syntax.shell import Word, WrittenFile
from cfgx.syntax.shell.lineage import Lineage
from cfgx.syntax.shell.reading import follow, result_of
from cfgx.syntax.shell.switches import Switch, Switches

_NAMED = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)|\+*[A-Za-z_][\w.]*(?==)")
_ENTRY = re.compile(r"""([A-Za-z_][\w.-]*)["']?\s*:\s*["']?((?:\$\{[^}]*\}|[^\s,"'{}])+)""")
_RECIPE_VARIABLE = re.compile(r"(^|_)(LR|RATE|WARMUP|SEED|DECAY|EPOCHS?|ITERS|(MAX|TRAIN)_STEPS)(_|$)")


class Argument(NamedTuple):
    """What a launch gets under one name: a flag, a key of a config that the script writes, or a variable."""

    words: tuple[str, ...]
    """Equal in two readings only where the values are, known or not."""
    shown: str
    position: Position
    unknowns: tuple[Unknown, ...]


class Script:
    """One reading of a launch script."""

    def __init__(self, source: Source, files: Files, given: Mapping[str, str]) -> None:
        self.shell = follow(Lineage, source, files, given, LAUNCHER_PROGRAMS)
        self.run = result_of(self.shell)
        self.launches = find_launches(self.run)

    @cached_property
    def switches(self) -> Switches:
        return Switches(self.shell)

    @cached_property
    def choices(self) -> list[Switch]:
        return list({(*each.values.items(), each.is_live): each for each in self.switches}.values())

    def moved(self, edited: Script) -> dict[str, list[str]]:
        """The variables that the edit gives other values, each with its old ones."""
        old, new = self.shell.values, edited.shell.values
        return {name: list(old[name]) for name in old if name in new and old[name].keys() != new[name].keys()}

    def identity(self, index: int) -> Hashable:
        """All that a launch is started with, but for the given variables."""
        launch, shell = self.launches[index], self.shell
        words = (launch.script, *launch.arguments, *launch.options.values())
        counts = (launch.nodes, launch.ranks_per_node, launch.world)
        return (
            launch.launcher,
            *map(shell.identity, words),
            *(count if isinstance(count, int) else None for count in counts),
            *(
                (name, shell.identity(word))
                for name, word in launch.environment.items()
                if name not in shell.given
            ),
            *((file.text, *map(shell.stamp, file.holes.values())) for file in launch.written.values()),
        )

    def arguments(self, index: int) -> dict[str, Argument]:
        found: dict[str, Argument] = {}
        for name, word in self._named_words(self.launches[index]):
            old = found.get(name, Argument((), "", word.position, ()))
            unknowns = (part for part in (*word.parts, word.condition) if isinstance(part, Unknown))
            found[name] = Argument(
                (*old.words, *filter(None, [self.shell.identity(word)])),
                f"{old.shown} {word.shown}".strip(),
                old.position,
                (*old.unknowns, *unknowns),
            )
        return found

    def _named_words(self, launch: Launch) -> Iterator[tuple[str, Word]]:
        yield "the train script", launch.script
        name, values = "", []
        for number, word in enumerate(launch.arguments, 1):
            if match := _NAMED.match(word.prefix):
                name, word = match[0], word.after(match.end() + 1)
            yield name or f"argument {number}", word
            values.append(word)
        for variable, word in launch.environment.items():
            if _RECIPE_VARIABLE.search(variable):
                yield f"${variable}", word
        for word in (*values, *launch.options.values()):
            if word.parts and (file := launch.written_file(word)):
                yield from _entries(file)


def script_of(editor: Editor, path: str, given: Mapping[str, str]) -> Script:
    """A script, which need not be the job's own, among the files as the editor has them."""
    given = {name: value for name, value in given.items() if name not in (LAUNCH_CHOICE, LAUNCH_INDEX)}
    key = path, frozenset(editor.changed.items()), frozenset(given.items())
    if key not in editor.memo:
        job = editor.reading.job
        files = job.files.replaced({})
        source = job.source if path == job.source.path else files.read(path)
        assert source is not None
        editor.memo[key] = Script(source, files, given)
    return cast(Script, editor.memo[key])


def traced(editor: Editor) -> tuple[Script, int] | None:
    """The job's launch script, with the index of the job's own launch."""
    job = editor.reading.job
    own = job.chosen.script if job.chosen else None
    index = next((at for at, each in enumerate(job.launches) if each.script is own), None)
    if index is None:
        return None
    return script_of(editor, job.source.path, job.given), int(job.given.get(LAUNCH_INDEX, index))


def _entries(file: WrittenFile) -> Iterator[tuple[str, Word]]:
    for line, position in zip(file.text.split("\n"), file.lines, strict=False):
        for key, value in _ENTRY.findall(line):
            parts = (file.holes.get(part[2:-1], part) for part in re.split(r"(\$\{[^}]*\})", value) if part)
            yield key, Word(tuple(parts), position)
