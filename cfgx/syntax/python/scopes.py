"""Where variables live."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Position, Table
from cfgx.syntax.python.values import MISSING, Function


class Variables(Table):
    """The variables of a scope."""


class Scope:
    """The names of a module, a class body or one call."""

    __slots__ = ("function", "module", "names", "outer", "package", "parent", "path", "stars")

    def __init__(self, path: str, parent: Scope | None = None) -> None:
        self.path, self.parent = path, parent
        self.names: Table = Variables(Position(path))
        self.module: Scope = parent.module if parent else self
        self.function: Function | None = None
        self.outer: dict[str, Scope] = {}  # names declared global or nonlocal
        self.stars: list[str] = []  # libraries imported with *
        self.package = ""

    def lookup(self, name: str) -> Any:
        scope: Scope | None = self.outer.get(name, self)
        while scope is not None and name not in scope.names:
            scope = scope.parent
        return MISSING if scope is None else scope.names[name]
