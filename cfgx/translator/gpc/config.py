"""A gpc.config's globals as settings under dotted names, and which constants feed which."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.schemas.keys import schema
from cfgx.syntax.python.values import SPREAD, Call, Class, Function, Symbol, render, settle
from cfgx.translator.draft import Draft
from cfgx.translator.reading import Role, Setting

_SECTIONS = (
    "parallel",
    "fp16",
    "zero",
    "model",
    "optimizer",
    "lr_scheduler",
    "scheduler",
    "schedule",
    "hyperparameter",
)
_NAMED_OBJECTS = ("type", "mode", "dtype", "shard_strategy")
_MAX_DEPTH = 4


class GpcConfig:
    """Records a gpc.config's globals as settings, and looks them up by dotted path.

    `table` holds the globals, still symbolic. `tree` is the module that assigns them.
    """

    def __init__(self, draft: Draft, table: Table, tree: ast.Module | None) -> None:
        self.draft, self.table = draft, table
        self.position: Position | None = table.position
        self.leaves: dict[str, Setting] = {}
        self.raw: dict[str, Any] = {}
        self.feeds: dict[str, set[str]] = {}
        for name, value in table.items():
            if isinstance(name, str) and not name.startswith("__") and _is_setting(name, value):
                self._add(name, value, table.where(name))
        for path, node in _assignments(tree) if tree else ():
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and part.id != path:
                    self.feeds.setdefault(part.id, set()).add(path)

    def _add(self, path: str, value: Any, position: Position | None) -> None:
        self.raw[path] = value
        if isinstance(value, Table) and path.partition(".")[0] in _SECTIONS and path.count(".") < _MAX_DEPTH:
            for key, item in value.items():
                if isinstance(key, str):
                    self._add(f"{path}.{key}", item, value.where(key) or position)
            return
        named = (
            "." in path
            and path.endswith(_NAMED_OBJECTS)
            and isinstance(value, Symbol | Call | Class | Function)
        )
        self.leaves[path] = self.draft.state(path, render(value) if named else settle(value), position)

    def get(self, path: str) -> Setting | None:
        """The setting at `path`; an unknown one where a section above it is out of sight."""
        if path in self.raw:
            return self.leaves.get(path)
        above = path
        while above := above.rpartition(".")[0]:
            section = self.raw.get(above)
            if above in self.leaves and isinstance(self.leaves[above].value, Unknown):
                return self.leaves[above]
            if isinstance(section, Table) and SPREAD in section:
                reason = f"it may come from `**{render(section[SPREAD])}`"
                return self.draft.default(path, Unknown(reason, section.position))
        return None

    def first(self, *paths: str) -> Setting | None:
        return next((self.leaves[path] for path in paths if path in self.leaves), None)

    def stated_or(self, path: str, default: Any) -> Setting:
        return self.get(path) or self.draft.default(path, default)

    def under(self, section: str) -> list[Setting]:
        return [leaf for path, leaf in self.leaves.items() if f"{path}.".startswith(f"{section}.")]

    def where(self, path: str) -> Position | None:
        return self.leaves[path].position if path in self.leaves else self.table.where(path.partition(".")[0])

    def mark(self, section: str, role: Role, note: str = "", *, topic: str = "") -> None:
        """Give a role to all under `section` that has no use yet."""
        for leaf in self.under(section):
            if not leaf.keys and leaf.role is None:
                self.draft.mark(leaf, role, note, topic=topic)

    def fed_by(self, name: str) -> list[Setting]:
        """The settings whose values are computed from the constant `name`, however indirectly."""
        paths: set[str] = set()
        pending = [name]
        while pending:
            fresh = self.feeds.get(pending.pop(), set()) - paths
            paths |= fresh
            pending += fresh
        return [leaf for path in sorted(paths - {name}) for leaf in self._at(path)]

    def _at(self, path: str) -> list[Setting]:
        while path and path not in self.raw:
            path = path.rpartition(".")[0]
        return self.under(path) if path else []


def _is_setting(name: str, value: Any) -> bool:
    """Imports and definitions are among the globals too."""
    if isinstance(value, Symbol):
        return name in schema("colossalai-gpc")
    return not isinstance(value, Function | Class)


def _assignments(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value is not None:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in (part.id for part in ast.walk(target) if isinstance(part, ast.Name)):
                    for path, value in _entries(name, node.value):
                        yield path.removeprefix("CONFIG."), value
        elif isinstance(node, ast.If):
            stored = (p for p in ast.walk(node) if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store))
            yield from ((name.id, node.test) for name in stored)


def _entries(path: str, node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "dict" and not node.args:
        for keyword in node.keywords:
            yield from _entries(f"{path}.{keyword.arg}" if keyword.arg else path, keyword.value)
    elif isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            yield from _entries(f"{path}.{key.value!s}" if isinstance(key, ast.Constant) else path, value)
    else:
        yield path, node
