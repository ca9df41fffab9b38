"""Resolves a name to its import, or to what bound it, in whichever file."""

from __future__ import annotations

import ast
import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import (
    ancestors,
    attribute_of,
    call_of,
    constant,
    dotted,
    module_of,
    parent,
    scope_of,
)
from cfgx.codemods.engine.scopes import name_bindings, reaching
from cfgx.frameworks.optimizers import listed_class
from cfgx.schemas import colossalai_names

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
        self._stars: dict[Module, list[str]] = {}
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
        if passed_on:
            return imported_name(passed_on[0])
        return "" if bindings or self.bindings(node) else self._from_library_star(module_of(node), node.id)

    def _from_library_star(self, module: Module, name: str) -> str:
        """No library is imported to list its names, so of several stars one must be known to have it."""
        stars = self._library_stars(module)
        if not stars or hasattr(builtins, name) or name.startswith("_"):
            return ""
        found = [f"{star}.{name}" for star in stars]
        return found[0] if len(found) == 1 else next(filter(_is_known, found), "")

    def _library_stars(self, module: Module) -> list[str]:
        """The modules outside the project whose names a `*` brings in, also through the project's files."""
        if module not in self._stars:
            self._stars[module] = found = []
            for star in star_imports(module):
                path = self.project.resolve(module.path, star)
                if path is None:
                    found.append(star)
                elif b"import *" in self.project.data(path) and (inner := self.project.module(path)):
                    found += [each for each in self._library_stars(inner) if each not in found]
        return self._stars[module]

    def is_star_defined(self, module: Module, name: str) -> bool:
        """Whether a `*` brings in one of the project's own definitions under that name."""
        return any(not isinstance(each, ast.alias) for each in self._starred(module, name, set()))

    def references(self, module: Module, *packages: str) -> list[tuple[ast.expr, str]]:
        """Each longest dotted name in `module` that leads into one of `packages`, with its qualified name."""
        if (module, packages) not in self._references:
            self._references[module, packages] = self._find_references(module, packages)
        return list(self._references[module, packages])

    def _find_references(self, module: Module, packages: tuple[str, ...]) -> list[tuple[ast.expr, str]]:
        names = {bound_name(alias) for alias in module.aliases if self._may_lead(alias, packages)}
        if "*" in names:
            names |= module.loads.keys() - {name for _, name in module.bindings} - set(dir(builtins))
        roots: list[ast.expr] = [
            load
            for name in names
            for load in module.loads.get(name, ())
            if isinstance(load, ast.Name) and self.name(load).partition(".")[0] in packages
        ]
        for call in (*module.calls.get("import_module", ()), *module.calls.get("__import__", ())):
            if call.args and str(name := constant(call.args[0])).partition(".")[0] in packages:
                self._names[call] = name
                roots.append(call)
        found = []
        for node in roots:
            while isinstance(above := parent(node), ast.Attribute):
                node = above
            found.append((node, self.name(node)))
            if self.name(node) in packages:
                roots += self._held_in_variables(node)
        return sorted(found, key=lambda pair: (pair[0].lineno, pair[0].col_offset))

    def _held_in_variables(self, package: ast.expr) -> Iterator[ast.expr]:
        """The `backend` of each `backend.initialize` in the same file, after `backend = deepspeed`."""
        for use in self.uses(package):
            if use is not package and module_of(use) is module_of(package) and attribute_of(use):
                for above in ancestors(use):
                    self._names.pop(above, None)
                self._names[use] = self.name(package)
                yield use

    def _may_lead(self, alias: ast.alias, packages: tuple[str, ...]) -> bool:
        """A module of the project may pass on a name that it has imported itself."""
        name = imported_name(alias)
        if name.partition(".")[0] in packages:
            return True
        path = self.project.resolve(module_of(alias).path, name.rpartition(".")[0] or ".")
        if not path or alias.name.encode() in self.project.found(rb"\n(?:def|class) (\w+)", path):
            return False
        texts = map(self.project.data, self.project.below(path))
        return any(package.encode() in text for text in texts for package in packages)

    def calls(self, module: Module, *names: str) -> list[ast.Call]:
        """The calls of any of these qualified names that `module` refers to, also through a variable."""
        found = self.references(module, *(name.partition(".")[0] for name in names))
        uses = (use for node, name in found if name in names for use in self.uses(node))
        return list(dict.fromkeys(filter(None, map(call_of, uses))))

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
        paths = (self.project.resolve(module.path, star) for star in star_imports(module))
        return [each for path in paths if path for each in self._global(path, name, seen)]

    @abstractmethod
    def uses(self, node: ast.expr) -> list[ast.expr]:
        """Every expression that may evaluate to the value of `node`."""

    @abstractmethod
    def _fields(self, load: ast.Attribute) -> Iterator[ast.AST]:
        """What may have bound an object's attribute, which takes following the object."""


def star_imports(module: Module) -> list[str]:
    stars = (imported_name(alias)[:-1] for alias in module.aliases if alias.name == "*")
    return [star[:-1] if star.strip(".") else star for star in stars]


def _is_known(qualified: str) -> bool:
    if qualified.startswith("colossalai."):
        return bool(colossalai_names.having(qualified))
    return qualified == "deepspeed.initialize" or listed_class(qualified) is not None
