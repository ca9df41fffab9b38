"""Finds the files whose jobs a change may affect, from their text alone.

It may find too many: reading a job then shows whether it looks for a changed file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, cached_property

from cfgx.base.files import MAX_FILE_BYTES, to_text
from cfgx.base.patterns import lazy_pattern
from cfgx.job.job import LIBRARIES, SHELL_SUFFIXES
from cfgx.job.pins import REQUIREMENT_FILES

_NAMED_BY_FOLDER = ("__main__.py", "config.json")
_PARSER = lazy_pattern(r"/megatron/(?:training/)?arguments\.py$")
"""A copy of Megatron says which flags its launch scripts may give, though they do not name this file."""
_HOLE = lazy_pattern(r"\$\{[^}\n]*\}|\$\([^)\n]*\)|\$\w+|\{[\w.]*\}|%[sd]")
_WORD = lazy_pattern(r"[\w.*+-]+")
_SOURCING = lazy_pattern(r"(?m)(?:^|[;&|]|then)[ \t]*(?:source|\.)[ \t].*")
_IMPORT = lazy_pattern(r"(?:from +([\w.]+) +)?import +(\([^)]*\)|(?:.*\\\n)*.*)")


def affected(changed: Iterable[str], listed: Collection[str], links: Iterable[str]) -> set[str]:
    """The changed files, the links to them, and each file below one that pins releases, as absolute paths."""
    found = {spell(path) for path in changed for spell in (os.path.abspath, os.path.realpath)}
    found |= {os.path.abspath(link) for link in links if os.path.realpath(link) in found}
    pinning = (os.path.dirname(path) for path in found if os.path.basename(path) in REQUIREMENT_FILES)
    if folders := tuple(os.path.join(folder, "") for folder in pinning):
        found |= {path for path in map(os.path.abspath, listed) if path.startswith(folders)}
    return found


def possible_users(changed: Collection[str], users: Iterable[str], others: Iterable[str]) -> set[str]:
    """Those `users`, as absolute paths, that may lead to a changed file. A script may source `others` too."""
    by_name: dict[str, list[str]] = {}
    for path in others:
        by_name.setdefault(os.path.basename(path), []).append(path)
    left = [_User(path, by_name) for path in users if path not in changed]

    @cache
    def reaching(folder: str) -> list[_User]:
        """Paths start from a file's folder or one above, so the file spells each folder on the way down."""
        parent, name = os.path.split(folder)
        if not name:
            return left
        inside = folder + os.sep
        return [user for user in reaching(parent) if user.path.startswith(inside) or user.spells(name)]

    found = {user.path for user in left if user.is_shell} if any(map(_PARSER.search, changed)) else set()
    pending = list(changed)
    while pending:
        folder, name = os.path.split(pending.pop())
        reached = [
            user.path for user in reaching(folder) if user.path not in found and user.names(folder, name)
        ]
        pending += reached
        found.update(reached)
    return found


class _User:
    """A file that may name others."""

    def __init__(self, path: str, by_name: Mapping[str, list[str]]) -> None:
        self.path, self._by_name = path, by_name
        self._is_python, self.is_shell = path.endswith(".py"), path.endswith(SHELL_SUFFIXES)

    def names(self, folder: str, name: str) -> bool:
        stem, suffix = os.path.splitext(name)
        if suffix == ".py" and self._is_python:
            is_quoted = stem != "__init__" and (f'{name}"' in self._text or f"{name}'" in self._text)
            return is_quoted or self._imports(folder, stem)
        if name in _NAMED_BY_FOLDER and self.spells(os.path.basename(folder)):
            return True
        if name in self._text:
            return True
        if not (self.is_shell or (suffix and suffix in self._text)):
            return False
        # Where one variable stands for the whole stem, its value is spelt somewhere.
        return any(
            stem in self._text if each in (f"*{suffix}", "*.*") else bool(each.strip("*.+-_"))
            for each in self._templates
            if fnmatchcase(name, each) and (each.endswith(suffix) or ".*" in each)
        )

    def _imports(self, folder: str, module: str) -> bool:
        package = os.path.basename(folder)
        if module == "__init__":
            return package in self._imported or ("" in self._imported and self.path.startswith(folder))
        if module not in self._text:
            return False
        return module in self._imported or (
            package in self._imported and f"{package}.{module}." in self._text
        )

    def spells(self, word: str) -> bool:
        return word in self._text or (self.is_shell and self._may_compose(word))

    def _may_compose(self, word: str) -> bool:
        """As `zero${STAGE}` gives `zero3`. A variable alone has its value spelt somewhere."""
        return any(fnmatchcase(word, each) for each in self._templates if each.strip("*.+-_"))

    @cached_property
    def _templates(self) -> set[str]:
        """Its words with a part that is computed, which stands as `*`."""
        return {word for word in _WORD.findall(_HOLE.sub("*", self._text)) if "*" in word}

    @cached_property
    def _imported(self) -> set[str]:
        """The last part of each module after `from`, which may be empty, and the words after `import`."""
        words: set[str] = set()
        for module, names in _IMPORT.findall(self._text):
            if module.partition(".")[0] not in LIBRARIES:
                paths = (path.split(".") for path in re.findall(r"[\w.]+", names))
                words.update(word for path in paths if path[0] not in LIBRARIES for word in path)
                words.update(module.split(".")[-1:] if module else ())
        return words

    @cached_property
    def _text(self) -> str:
        """A script shares its variables with the files that it sources, so their text counts as its own."""
        texts, seen = [_read(self.path)], {self.path}
        for text in texts if self.is_shell else ():
            names = _WORD.findall(" ".join(_SOURCING.findall(text)))
            sourced = {path for name in names for path in self._by_name.get(name, ())} - seen
            seen |= sourced
            texts += map(_read, sourced)
        return "\n".join(texts)


def _read(path: str) -> str:
    """A file that cannot be read leads nowhere."""
    with suppress(OSError), open(path, "rb", buffering=0) as stream:
        if os.fstat(stream.fileno()).st_size <= MAX_FILE_BYTES:
            return to_text(stream.readall())
    return ""
