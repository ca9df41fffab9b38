"""The project's own Trainer and argument classes, wherever the train script imports them from."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.values import Position
from cfgx.syntax.python_imports import local_name
from cfgx.syntax.python_parser import parse_file_or_empty

_LIBRARIES = ("transformers", "trl", "peft", "torch", "accelerate", "deepspeed", "llamafactory", "swift")
_MAX_ANCESTORS = 5
_MAX_DEPTH = 8


class OwnClass(NamedTuple):
    source: Source
    node: ast.ClassDef

    @property
    def bases(self) -> str:
        return " ".join(map(ast.unparse, self.node.bases))

    def position(self, node: ast.stmt | ast.expr) -> Position:
        return Position(self.source.path, node.lineno)


def imported_classes(files: Files, script: Source, pattern: str) -> list[OwnClass]:
    """The classes of other modules that the script names or extends. Each stands before its own bases."""
    nodes = list(ast.walk(parse_file_or_empty(script)))
    used = dict.fromkeys(ast.unparse(node) for node in nodes if _is_named(node, pattern))
    search = _Search(files, script)
    found = {each.node: each for name in used for each in search.lineage(script, name, 0)}
    return [each for each in found.values() if each.source.path != script.path]


def _is_named(node: ast.AST, pattern: str) -> bool:
    name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
    return bool(re.search(pattern, name))


class _Search:
    def __init__(self, files: Files, script: Source) -> None:
        self.files = files
        self.folders = [_above(script, levels) for levels in range(_MAX_ANCESTORS + 1)]
        self.seen: set[tuple[str, str]] = set()

    def lineage(self, source: Source, name: str, depth: int) -> Iterator[OwnClass]:
        """The class that a dotted name stands for in a module, and then its bases."""
        if depth > _MAX_DEPTH or (source.path, name) in self.seen:
            return
        self.seen.add((source.path, name))
        first, *rest = name.split(".")
        for node in _statements(parse_file_or_empty(source)):
            if isinstance(node, ast.ClassDef) and node.name == name:
                yield OwnClass(source, node)
                for base in node.bases:
                    yield from self.lineage(source, ast.unparse(base), depth + 1)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if alias.name == "*" or local_name(alias) == first:
                        *module, member = [*_parts(node, alias, first), *rest]
                        if home := self._module(source, getattr(node, "level", 0), module):
                            yield from self.lineage(home, member, depth + 1)

    def _module(self, importer: Source, level: int, parts: list[str]) -> Source | None:
        if not level and (not parts or parts[0] in _LIBRARIES):
            return None
        folders = [_above(importer, level - 1)] if level else self.folders
        stems = (os.path.join(folder, *parts) for folder in folders)
        paths = (os.path.normpath(stem + end) for stem in stems for end in ("/__init__.py", ".py"))
        return next((self.files.read(path) for path in paths if self.files.is_file(path)), None)


def _above(source: Source, levels: int) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(source.path), *[os.pardir] * levels))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            yield child
            if not isinstance(child, ast.ClassDef):
                yield from _statements(child)


def _parts(node: ast.Import | ast.ImportFrom, alias: ast.alias, name: str) -> list[str]:
    if isinstance(node, ast.Import):
        return alias.name.split(".") if alias.asname else [name]
    return [*filter(None, (node.module or "").split(".")), name if alias.name == "*" else alias.name]
