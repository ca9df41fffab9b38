"""Imports: a library's names stay symbolic, and a project's module is read when a name of it is used."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable
from typing import Any

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.syntax.python.branches import Branches
from cfgx.syntax.python.operators import LimitError
from cfgx.syntax.python.state import (
    MAX_IMPORTED_STEPS,
    MAX_STEPS_OF_ONE_IMPORTED_CALL,
    Inputs,
    PathEndedError,
    Scope,
)
from cfgx.syntax.python.values import MISSING, Symbol
from cfgx.syntax.python_parser import parse_python

MAX_ANCESTORS = 5
MAX_MODULES = 40
MAX_IMPORTED_CHARACTERS = 1_000_000

# Never read as part of a project, even from an example inside their own repositories.
LIBRARIES = frozenset(
    {"accelerate", "apex", "colossalai", "deepspeed", "megatron", "numpy", "paddle", "torch", "transformers"}
)


def parse(source: Source) -> ast.Module:
    return parse_python(source.text, source.path)


class Modules(Branches):
    def __init__(self, source: Source, files: Files, inputs: Inputs) -> None:
        super().__init__(source, files, inputs)
        self.folders = [os.path.dirname(source.path) or "."]
        for _ in range(MAX_ANCESTORS):
            self.folders.append(os.path.normpath(os.path.join(self.folders[-1], "..")))
        self.imported_steps = MAX_IMPORTED_STEPS
        self._in_import = False
        self._characters = MAX_IMPORTED_CHARACTERS
        self._located: dict[str, str | None] = {}
        self._packages: dict[str, str] = {}  # the folders that relative imports start from
        self._modules: dict[str, Scope | None] = {}

    def add_folder(self, folder: str) -> None:
        self.folders.append(self.as_given(folder))
        self._located = {name: path for name, path in self._located.items() if path}

    def as_given(self, path: str) -> str:
        """A path made from `__file__`, spelt relative again if the entry file's was."""
        if os.path.isabs(path) and not os.path.isabs(self.entry.path):
            return os.path.relpath(path)
        return path

    def locate(self, module: str) -> str | None:
        if module not in self._located:
            top, *rest = module.split(".")
            if top in self._packages:
                stems = [os.path.join(self._packages[top], *rest)]
            elif not top or top in LIBRARIES or top in sys.stdlib_module_names:
                stems = []
            else:
                stems = [os.path.join(folder, top, *rest) for folder in self.folders]
            self.spend(4 * len(stems))
            paths = (os.path.normpath(stem + end) for stem in stems for end in ("/__init__.py", ".py"))
            entry = os.path.normpath(self.entry.path)
            self._located[module] = next((p for p in paths if p != entry and self.files.is_file(p)), None)
        return self._located[module]

    def absolute_name(self, module: str, level: int) -> str:
        if not level:
            return module
        parts = self.scope.module.package.split(".")
        if parts[0] and level <= len(parts):
            return ".".join(filter(None, [*parts[: len(parts) - level + 1], module]))
        folder = os.path.normpath(os.path.join(os.path.dirname(self.scope.path), *[".."] * (level - 1)))
        name = os.path.basename(os.path.abspath(folder)).replace(".", "_") or "_"
        if self._packages.setdefault(name, folder) != folder:
            name += str(len(self._packages))
            self._packages[name] = folder
        return ".".join(filter(None, [name, module]))

    def resolve(self, symbol: Any, *, called: bool = False) -> Any:
        """What an imported name stands for."""
        for _ in range(MAX_MODULES):
            if not isinstance(symbol, Symbol):
                break
            if symbol.name in self.inputs.known:
                return self.inputs.known[symbol.name]
            module, _, name = symbol.name.rpartition(".")
            if not module or not self.locate(module) or (self.locate(symbol.name) and not called):
                break
            scope = self.load(module)
            found = MISSING if scope is None else scope.names.get(name, MISSING)
            if found is MISSING and scope is not None and scope.stars:
                found = Symbol(f"{scope.stars[-1]}.{name}", symbol.position)
            if found is MISSING or symbol == found:
                break
            symbol = self.present(found)
        return symbol

    def load(self, module: str) -> Scope | None:
        path = self.locate(module)
        if path is None:
            return None
        if path not in self._modules and len(self._modules) < MAX_MODULES:
            self._modules[path] = None
            # A module is loaded once for all branches, so none of them may undo it.
            saved = self.moments, self.guards, self.loops, self.contexts, self.targets, self.scope, self.line
            self.moments, self.guards, self.loops, self.contexts, self.targets = [], [], [], [], []
            births, self.births = self.births, {}
            try:
                if self.contained(lambda: self._run_module(module, path)) is MISSING:
                    self._modules[path] = None
                elif (scope := self._modules[path]) is not None:
                    self.paths.append(scope.path)
            finally:
                self.births = births
                self.moments, self.guards, self.loops, self.contexts, self.targets = saved[:5]
                self.scope, self.line = saved[5:]
        return self._modules.get(path)

    def _run_module(self, module: str, path: str) -> None:
        source = self.files.read(path)
        self._characters -= len(source.text) if source else 0
        if source is None or self._characters < 0:
            raise LimitError(f"the imported modules hold more than {MAX_IMPORTED_CHARACTERS:,} characters")
        tree = parse(source)
        self.scope = self._modules[path] = Scope(path)
        self.scope.package = module if path.endswith("__init__.py") else module.rpartition(".")[0]
        self.scope.names["__name__"] = module
        try:
            self.block(tree.body)
        except PathEndedError:
            raise LimitError("the module always exits") from None

    def contained(self, run: Callable[[], Any]) -> Any:
        """Attempt imported code, on a budget of its own."""
        if self._in_import:
            return self.attempt(run)
        steps, allowed = self.steps, min(self.imported_steps, MAX_STEPS_OF_ONE_IMPORTED_CALL)
        self._in_import, self.steps = True, allowed
        try:
            return self.attempt(run)
        finally:
            self.imported_steps -= allowed - self.steps
            self._in_import, self.steps = False, steps

    def attempt(self, run: Callable[[], Any]) -> Any:
        """Gives MISSING, and undoes what was done, where the code cannot be read."""
        checkpoint = self.checkpoint()
        try:
            return run()
        except (LimitError, RecursionError, CfgxError) as error:
            self.roll_back(checkpoint)
            self.report("python-not-followed", "info", f"this code was not followed: {error}")
            return MISSING
        finally:
            self.release(checkpoint.moment)

    def import_all(self, module: str) -> None:
        scope = self.load(module)
        if scope is None:
            self.scope.module.stars.append(module)
            return
        self.scope.module.stars += scope.stars
        del self.scope.module.stars[:-MAX_MODULES]
        public = scope.names.get("__all__")
        self.spend(len(scope.names))
        for name, value in list(scope.names.items()):
            if name in public if isinstance(public, list | tuple) else not name.startswith("_"):
                self.put(self.scope.names, name, value, scope.names.where(name))

    def read_file(self, path: str) -> Source | None:
        """A file that the code opens. Where it is launched from is not known, so look upward from it."""
        beside, *above = (os.path.join(folder, path) for folder in self.folders)
        for candidate in (self.as_given(path), path) if os.path.isabs(path) else (beside, path, *above):
            self.spend(10)
            try:
                source = self.files.read(candidate)
            except CfgxError:
                return None
            if source is not None:
                self.spend(len(source.text) // 100)
                if source.path not in self.paths:
                    self.paths.append(source.path)
                return source
        return None
