"""The files of the same repository that lie outside PATH. They are read, and never written."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cached_property

_MARKS = ((".git",), ("pyproject.toml", "setup.py"))


class Surroundings:
    """The folders above `root`, as far as the repository's top."""

    def __init__(self, root: str) -> None:
        self._root = root

    @cached_property
    def folders(self) -> list[str]:
        """Nearest first. Where nothing marks the top, it is the folder just above."""
        depth = os.path.abspath(self._root).rstrip(os.sep).count(os.sep)
        above = [os.path.normpath(os.path.join(self._root, *[os.pardir] * up)) for up in range(depth + 1)]
        for marks in _MARKS:
            for at, folder in enumerate(above):
                if any(os.path.exists(os.path.join(folder, mark)) for mark in marks):
                    return above[1 : at + 1]
        return above[1:2]

    def bases(self, name: str) -> list[str]:
        """The folders from which the top-level module `name` can be imported."""
        return [] if name in sys.stdlib_module_names else self._tops.get(name, [])

    @cached_property
    def _tops(self) -> dict[str, list[str]]:
        tops: dict[str, list[str]] = {}
        for folder in self.folders:
            for base in (folder, os.path.join(folder, "src")):
                for name in _listed(base):
                    tops.setdefault(name.removesuffix(".py"), []).append(base)
        return tops

    def is_outside(self, path: str) -> bool:
        return os.path.relpath(path, self._root).split(os.sep)[0] == os.pardir

    def spelled(self, path: str) -> str:
        """As the project names it, whichever way led to it."""
        return os.path.normpath(os.path.join(self._root, os.path.relpath(path, self._root)))


def _listed(folder: str) -> Iterator[str]:
    if os.path.isdir(folder) and os.access(folder, os.R_OK):
        yield from os.listdir(folder)
