"""Resolves a name to its import, or to what bound it, in whichever file."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import (
    call_of,
    dotted,
    module_of,
    parent,
    scope_of,
)
from cfgx.codemods.engine.scopes import name_bindings, reaching

if TYPE_CHECKING:
    from cfgx.codemods.engine.project import Project

MAX_DEPTH = 12


class Resolver(ABC):
    """Finds what a name is bound to, through imports across the project's files."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._bindings: dict[ast.AST, list[ast.AST]] = {}
        self._names: dict[ast.AST, str] = {}
        self._references: dict[tuple[Module, tuple[str, ...]], list[tuple[ast.expr, str]]] = {}
        self._depth = 0

    def name(self, node: ast.AST) -> str:
        """The qualified name of an imported thing, such as `torch.optim.AdamW`; else ""."""
        if node in self._names:
            return self._names[node]
        name = self._find_name(node)
        if not self._depth:  # while bindings are being followed, an answer may be partial
            self._names[node] = name
        return name

    def _find_name(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            owner = self.name(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        bindings = name_bindings(node)
        aliases = [binding for binding in bindings if isinstance(binding, ast.alias)]
        if aliases:
            name = imported_name(min(aliases, key=lambda alias: alias.lineno))
            passed_on = [each for each in self.bindings(node) if isinstance(each, ast.alias)]
            return imported_name(passed_on[0]) if passed_on and passed_on[0] not in aliases else name
        passed_on = [] if bindings else [each for each in self.bindings(node) if isinstance(each, ast.alias)]
        return imported_name(passed_on[0]) if passed_on else ""

    def references(self, module: Module, *packages: str) -> list[tuple[ast.expr, str]]:
        """Each longest dotted name in `module` that leads into one of `packages`, with its qualified name."""
        if (module, packages) not in self._references:
            self._references[module, packages] = self._find_references(module, packages)
        return list(self._references[module, packages])

    def _find_references(self, module: Module, packages: tuple[str, ...]) -> list[tuple[ast.expr, str]]:
        found = []
        for local in dict.fromkeys(
            bound_name(alias) for alias in module.aliases if self._may_lead(alias, packages)
        ):
            for load in module.loads.get(local, ()):
                if isinstance(load, ast.Name) and self.name(load).partition(".")[0] in packages:
                    node: ast.expr = load
                    while isinstance(above := parent(node), ast.Attribute):
                        node = above
                    found.append((node, self.name(node)))
        return sorted(found, key=lambda pair: (pair[0].lineno, pair[0].col_offset))

    def _may_lead(self, alias: ast.alias, packages: tuple[str, ...]) -> bool:
        """A module of the project may pass on a name that it has imported itself."""
        name = imported_name(alias)
        if name.partition(".")[0] in packages:
            return True
        path = self.project.resolve(module_of(alias).path, name.rpartition(".")[0] or ".")
        return bool(path) and any(
            package.encode() in self.project.data(each)
            for each in self.project.below(path or "")
            for package in packages
        )

    def calls(self, module: Module, *names: str) -> list[ast.Call]:
        """The calls in `module` of any of these qualified names."""
        found = self.references(module, *(name.partition(".")[0] for name in names))
        return [call for node, name in found if name in names and (call := call_of(node))]

    def bindings(self, load: ast.expr) -> list[ast.AST]:
        """What may have bound a name or an attribute, in whichever file."""
        if load not in self._bindings:
            if self._depth >= MAX_DEPTH:
                return []
            self._bindings[load] = []
            self._depth += 1
            try:
                self._bindings[load] = list(dict.fromkeys(self._find_bindings(load)))
            finally:
                self._depth -= 1
        return self._bindings[load]

    def _find_bindings(self, load: ast.expr) -> Iterator[ast.AST]:
        module = module_of(load)
        if isinstance(load, ast.Name):
            found = name_bindings(load)
            for binding in found:
                yield from self._through_import(binding, set())
            if not found:
                yield from self._starred(module, load.id, set())
        elif isinstance(load, ast.Attribute):
            if owner := self.name(load.value):
                path = self.project.resolve(module.path, owner)
                if path:
                    yield from self._global(path, load.attr, set())
                    return
                if not any(isinstance(each, ast.Name) for each in self.bindings(load.value)):
                    return
            own = module.bindings.get((scope_of(load), dotted(load)), []) if dotted(load) else []
            local, certain = reaching(load, own) if own else ([], False)
            yield from local
            if not certain:
                yield from (each for each in self._fields(load) if each not in own)

    def _through_import(self, binding: ast.AST, seen: set[tuple[str, str]]) -> list[ast.AST]:
        statement = parent(binding)
        if isinstance(binding, ast.alias) and isinstance(statement, ast.ImportFrom):
            path = self.project.resolve(
                module_of(binding).path, "." * statement.level + (statement.module or "")
            )
            if path and (found := self._global(path, binding.name, seen)):
                return found
        return [binding]

    def _global(self, path: str, name: str, seen: set[tuple[str, str]]) -> list[ast.AST]:
        data = self.project.data(path)
        if (path, name) in seen or (name.encode() not in data and b"import *" not in data):
            return []
        seen.add((path, name))
        module = self.project.module(path)
        if module is None:
            return []
        scopes = [module.tree, *(scope for scope, declared in module.declared if declared == name)]
        bound = [binding for scope in scopes for binding in module.bindings.get((scope, name), ())]
        found = [each for binding in bound for each in self._through_import(binding, seen)]
        return found or self._starred(module, name, seen)

    def _starred(self, module: Module, name: str, seen: set[tuple[str, str]]) -> list[ast.AST]:
        stars = (imported_name(alias)[:-1] for alias in module.aliases if alias.name == "*")
        paths = (self.project.resolve(module.path, star[:-1] if star.strip(".") else star) for star in stars)
        return [each for path in paths if path for each in self._global(path, name, seen)]

    @abstractmethod
    def _fields(self, load: ast.Attribute) -> Iterator[ast.AST]:
        """What may have bound an object's attribute, which takes following the object."""
