"""Imports: a library's names stay symbolic, and a project's module is read when a name of it is used."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.python.attempts import contained
from cfgx.syntax.python.branches import PathEndedError, present
from cfgx.syntax.python.forgetting import forget_variables
from cfgx.syntax.python.library.constants import CONSTANTS
from cfgx.syntax.python.library.reading_only import is_of_library
from cfgx.syntax.python.operators import LimitError
from cfgx.syntax.python.scopes import Scope
from cfgx.syntax.python.values import MISSING, Symbol
from cfgx.syntax.python_parser import parse_imported

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_ANCESTORS = 5
MAX_MODULES = 40
MAX_IMPORTED_CHARACTERS = 1_000_000
_HAS_EFFECTS = lazy_pattern(
    r"(?m)^(?:\w+[.\[][^=(\n]*[-+*/|]?=(?!=)|[\w.]*(?:load_dotenv|\.update|\.setdefault|\.extend|\.append)\()"
)


class ProjectModules:
    """Where the project's own modules are looked for, and those that have been read."""

    def __init__(self, entry_path: str) -> None:
        self.folders = [os.path.dirname(entry_path) or "."]
        for _ in range(MAX_ANCESTORS):
            self.folders.append(os.path.normpath(os.path.join(self.folders[-1], "..")))
        self.first: list[str] = []  # those that were put at the front of `sys.path`
        self.characters_left = MAX_IMPORTED_CHARACTERS
        self.located: dict[str, str | None] = {}
        self.packages: dict[str, str] = {}  # the folders that relative imports start from
        self.scopes: dict[str, Scope | None] = {}  # by path; None for one that could not be read


def add_folder(ev: Evaluator, folder: str, is_first: bool) -> None:
    ev.project.folders.append(as_given(ev, folder))
    if is_first:
        ev.project.first.insert(0, ev.project.folders[-1])
    ev.project.located = {name: path for name, path in ev.project.located.items() if path}


def as_given(ev: Evaluator, path: str) -> str:
    """A path made from `__file__`, spelt relative again if the entry file's was."""
    if os.path.isabs(path) and not os.path.isabs(ev.entry.path):
        return os.path.relpath(path)
    return path


def locate(ev: Evaluator, module: str) -> str | None:
    if module not in ev.project.located:
        top, *rest = module.split(".")
        if top in ev.project.packages:
            stems = [os.path.join(ev.project.packages[top], *rest)]
        elif not top or top in ev.inputs.libraries or top in sys.stdlib_module_names:
            stems = []
        else:
            stems = [os.path.join(folder, top, *rest) for folder in (*ev.project.first, *ev.project.folders)]
        ev.spend(4 * len(stems))
        paths = (os.path.normpath(stem + end) for stem in stems for end in ("/__init__.py", ".py"))
        entry = os.path.normpath(ev.entry.path)
        ev.project.located[module] = next((p for p in paths if p != entry and ev.files.is_file(p)), None)
    return ev.project.located[module]


def absolute_name(ev: Evaluator, module: str, level: int) -> str:
    if not level:
        return module
    parts = ev.scope.module.package.split(".")
    if parts[0] and level <= len(parts):
        return ".".join(filter(None, [*parts[: len(parts) - level + 1], module]))
    folder = os.path.normpath(os.path.join(os.path.dirname(ev.scope.path), *[".."] * (level - 1)))
    name = os.path.basename(os.path.abspath(folder)).replace(".", "_") or "_"
    if ev.project.packages.setdefault(name, folder) != folder:
        name += str(len(ev.project.packages))
        ev.project.packages[name] = folder
    return ".".join(filter(None, [name, module]))


def imported(ev: Evaluator, symbol: Symbol) -> Any:
    """The value of an imported name that is read."""
    if symbol.name == "sys.argv":
        return ev.command_line.argv
    return CONSTANTS[symbol.name] if symbol.name in CONSTANTS else resolve(ev, symbol)


def resolve(ev: Evaluator, symbol: Any, *, called: bool = False) -> Any:
    """What an imported name stands for."""
    for _ in range(MAX_MODULES):
        if not isinstance(symbol, Symbol):
            break
        if symbol.name in ev.inputs.known:
            return ev.inputs.known[symbol.name]
        module, _, name = symbol.name.rpartition(".")
        if not module or not locate(ev, module) or (locate(ev, symbol.name) and not called):
            break
        scope = load_module(ev, module)
        found = MISSING if scope is None else scope.names.get(name, MISSING)
        if found is MISSING and scope is not None and scope.stars:
            found = Symbol(f"{scope.stars[-1]}.{name}", symbol.position)
        if found is MISSING or symbol == found:
            break
        symbol = present(ev, found)
    return symbol


def load_module(ev: Evaluator, module: str) -> Scope | None:
    path, scopes = locate(ev, module), ev.project.scopes
    if path is None:
        return None
    if path not in scopes and len(scopes) < MAX_MODULES:
        scopes[path] = None
        with _outside_all_branches(ev):
            if contained(ev, lambda: _run_module(ev, module, path)) is MISSING:
                scopes[path] = None
            elif (scope := scopes[path]) is not None:
                ev.paths.append(scope.path)
    return scopes.get(path)


@contextmanager
def _outside_all_branches(ev: Evaluator) -> Iterator[None]:
    """A module is loaded once for all branches, so none of them may undo it."""
    history = ev.heap.moments, ev.heap.births
    place = ev.guards, ev.loops, ev.contexts, ev.targets, ev.scope, ev.line
    ev.heap.moments, ev.heap.births = [], {}
    ev.guards, ev.loops, ev.contexts, ev.targets = [], [], [], []
    try:
        yield
    finally:
        ev.heap.moments, ev.heap.births = history
        ev.guards, ev.loops, ev.contexts, ev.targets, ev.scope, ev.line = place


def _run_module(ev: Evaluator, module: str, path: str) -> None:
    source = ev.files.read(path)
    if source is not None and ev.inputs.edited is not None:
        if isinstance(edited := ev.inputs.edited(source), Unknown):
            raise LimitError(edited.reason)
        source = edited
    ev.project.characters_left -= len(source.text) if source else 0
    if source is None or ev.project.characters_left < 0:
        raise LimitError(f"the imported modules hold more than {MAX_IMPORTED_CHARACTERS:,} characters")
    tree = parse_imported(source)
    ev.scope = ev.project.scopes[path] = Scope(path)
    ev.scope.package = module if path.endswith("__init__.py") else module.rpartition(".")[0]
    ev.scope.names["__name__"] = module
    try:
        ev.block(tree.body)
    except PathEndedError:
        raise LimitError("the module always exits") from None


def import_for_effects(ev: Evaluator, module: str) -> None:
    """Read a module at its import, and not at its first use, if its top level changes what is not its own."""
    path = locate(ev, module) if ev.scope is ev.entry else None
    with suppress(CfgxError):
        source = ev.files.read(path) if path and path not in ev.project.scopes else None
        if source is not None and _HAS_EFFECTS.search(source.text):
            load_module(ev, module)


def import_all(ev: Evaluator, module: str) -> None:
    scope = load_module(ev, module)
    if scope is None:
        ev.scope.module.stars.append(module)
        top = module.partition(".")[0]
        if top not in sys.stdlib_module_names and not is_of_library(ev, Symbol(f"{module}.*")):
            forget_variables(ev, ev.scope.names, f"`from {module} import *` may replace it, and is not found")
        return
    ev.scope.module.stars += scope.stars
    del ev.scope.module.stars[:-MAX_MODULES]
    public = scope.names.get("__all__")
    ev.spend(len(scope.names))
    for name, value in list(scope.names.items()):
        if name in public if isinstance(public, list | tuple) else not name.startswith("_"):
            ev.put(ev.scope.names, name, value, scope.names.where(name))
