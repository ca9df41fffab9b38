"""The files that a script has written, linked or handed to a program that may change them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown
from cfgx.syntax.shell.results import LOST_FOLDER, Rooted, Word, WrittenFile, WrittenFiles
from cfgx.syntax.shell.text import Indexed, Text, flat, from_source, gap, known, to_file

_SCALAR = lazy_pattern(r"(?<![\w.])(?:-?\d[\d.]*(?:e[-+]?\d+)?|true|false)(?![\w.])|\ue000")


class ChangedFiles(NamedTuple):
    """Each change gives a new one, so that the sides of a test can share it."""

    written: WrittenFiles
    contents: Mapping[str, Text] = {}
    links: frozenset[tuple[str, str]] = frozenset()
    """Pairs of keys that name one file, each way round."""

    def content_of(self, file: WrittenFile) -> Text:
        return self.contents[file.key] if file.unknown is None else gap(file.unknown, file.position)

    def read_disk(self, path: str) -> Text:
        try:
            source = self.written.files.read(path)
        except CfgxError as error:
            return gap(Unknown(f"{path}: {error.finding.message}", Position(path)), Position(path))
        return from_source(source) if source else ()

    def with_file(
        self, key: str, name: Word, path: str | None, content: Text, position: Position
    ) -> ChangedFiles:
        written = self.written.copy()
        for other, file in self.written.items() if path is not None else ():
            if file.path == path:
                del written[other]
        written[key] = to_file(name, content, position)._replace(key=key, path=path)
        return self._replace(written=written, contents={**self.contents, key: content})

    def with_unknown(self, key: str, reason: Unknown, position: Position) -> ChangedFiles:
        name = Word((key,), Rooted(position.path, position.line))
        return self.with_file(key, name, self.written.on_disk(name, "."), gap(reason, position), position)

    def swept(self, pattern: str, reason: Unknown, position: Position, known_only: bool) -> ChangedFiles:
        """Any file that matches a glob may have changed; with `known_only`, any whose name is known."""
        changed = self._replace(written=self.written.copy())
        changed.written.swept[pattern] = reason
        for key in {*self.written, *(key for key, _ in self.links)}:
            if self.written.is_swept(key, pattern) and not (known_only and "${" in key):
                for each in (key, *(other for one, other in self.links if one == key)):
                    changed = changed.with_unknown(each, reason, position)
        return changed

    def without_lost_folder(self) -> ChangedFiles:
        written = self.written.copy()
        for key in self.written:
            if key.startswith(LOST_FOLDER):
                del written[key]
        return self._replace(written=written)

    def merged(self, other: ChangedFiles, test: Unknown, position: Position) -> ChangedFiles:
        """What holds whichever way `test` goes."""
        merged = self._replace(written=self.written.copy(), links=self.links | other.links)
        merged.written.swept.update(other.written.swept)
        for key, file in {**other.written, **self.written}.items():
            if self.written.get(key) is other.written.get(key):
                continue
            mine, theirs = self._at(file), other._at(file)
            if (mine is None or theirs is None) and "${" in key:
                merged = merged.with_file(key, file.name, file.path, gap(test, position), file.position)
            elif mine is None or theirs is None:
                # Where the other side has no such file, a launch that needs it cannot start.
                merged = merged.with_file(key, file.name, file.path, mine or theirs or (), file.position)
                merged.written[key] = merged.written[key]._replace(condition=test)
            else:
                content = _common(mine, theirs, test, position)
                merged = merged.with_file(key, file.name, file.path, content, file.position)
        return merged

    def _at(self, file: WrittenFile) -> Text | None:
        """This side's content of a file that either side has written."""
        own = self.written.get(file.key)
        if own is None and file.path is not None:
            own = self.written.find(Word((file.key,), file.position), ".")
            if own is None:
                return self.read_disk(file.path)
        return None if own is None else self.content_of(own)


def _common(mine: Text, theirs: Text, test: Unknown, position: Position) -> Text:
    """Where two texts differ only in numbers and truth values, only those are unknown."""
    if mine == theirs or (isinstance(string := known(mine), str) and string == known(theirs)):
        return mine
    first, second = Indexed(mine), flat(theirs)
    if _SCALAR.split(first.string) != _SCALAR.split(second) or any(p.condition is not None for p in theirs):
        return gap(test, position)
    pieces: Text = ()
    start = 0
    for ours, others in zip(_SCALAR.finditer(first.string), _SCALAR.findall(second), strict=True):
        if ours[0] != others:
            pieces += first.cut(start, ours.start()) + gap(test, first.at(ours.start()).position)
            start = ours.end()
    return pieces + first.cut(start, len(first.string))
