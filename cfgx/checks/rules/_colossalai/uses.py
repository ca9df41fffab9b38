"""The names of ColossalAI that one file uses, without running it."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from cfgx.base.patterns import lazy_pattern
from cfgx.frameworks.colossalai import NAME
from cfgx.syntax.python_imports import bound_path, imported_path, local_name
from cfgx.syntax.python_parser import children_of

_CAUGHT = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError", "Exception", "BaseException")
_PROBES = lazy_pattern(
    r"version|type_checking|hasattr|signature|find_spec|legacy|(?<![a-z])(old|new)(?![a-z])"
)
# Tuples, since a union would be built anew for each of a repository's nodes.
_IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.arg)
_TESTS = (ast.If, ast.IfExp)
_MAY_NOT_RUN = (ast.BoolOp, ast.Lambda, ast.Match, ast.AsyncFunctionDef)


class Use(NamedTuple):
    """One place where a file uses a name of the library, under its qualified name."""

    name: str
    node: Any
    conditional: bool
    """Under a test or in a function, which this job may never reach."""


class Uses(NamedTuple):
    """All that one file uses of the library."""

    imports: list[Use]
    """One for each imported name; the node is the statement."""
    attributes: list[Use]
    calls: list[Use]


@lru_cache(maxsize=2)
def _family(tree: ast.Module) -> dict[ast.AST, list[ast.AST]]:
    family: dict[ast.AST, list[ast.AST]] = {}
    pending: list[ast.AST] = [tree]
    for node in pending:
        family[node] = children_of(node)
        pending += family[node]
    return family


def nodes_of(tree: ast.Module) -> Iterable[ast.AST]:
    return _family(tree)


@lru_cache(maxsize=2)
def uses_in(tree: ast.Module) -> Uses:
    """Code that copes with several releases, by `try` or by asking for the version, is left out."""
    bound: dict[str, set[str]] = {}
    for node in nodes_of(tree):
        if isinstance(node, _IMPORTS):
            for alias in node.names:
                bound.setdefault(local_name(alias), set()).add(bound_path(node, alias))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.setdefault(node.id, set()).add("")
        elif isinstance(node, _DEFINITIONS):
            bound.setdefault(node.arg if isinstance(node, ast.arg) else node.name, set()).add("")
    found = Uses([], [], [])
    if not any(path.startswith(NAME) for paths in bound.values() for path in paths):
        return found
    roots = {local: min(names) for local, names in bound.items() if len(names) == 1}
    for node, conditional in _reached(tree):
        if isinstance(node, _IMPORTS):
            found.imports.extend(Use(imported_path(node, alias), node, conditional) for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            found.attributes.append(Use(_qualified(node, roots), node, conditional))
        elif isinstance(node, ast.Call):
            found.calls.append(Use(_qualified(node.func, roots), node, conditional))
    return Uses(*([use for use in uses if use.name.startswith(f"{NAME}.")] for uses in found))


def _qualified(node: ast.expr, roots: dict[str, str]) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    root = roots.get(node.id) if isinstance(node, ast.Name) else None
    return ".".join([root, *reversed(parts)]) if root else ""


def _reached(tree: ast.Module) -> Iterator[tuple[ast.AST, bool]]:
    """Each node, and whether it is conditional. A function is sure only once sure code calls it."""
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    functions: list[ast.FunctionDef] = []
    called, family = {"main"}, _family(tree)
    while pending or functions:
        if not pending:
            function = next((each for each in functions if each.name in called), functions[0])
            functions.remove(function)
            pending = _marked(function, family[function], conditional=function.name not in called)
            continue
        node, conditional = pending.pop()
        yield node, conditional
        if isinstance(node, ast.Call) and not conditional:
            called.add(getattr(node.func, "id", ""))
        if isinstance(node, ast.FunctionDef):
            functions.append(node)
        elif family[node]:
            pending += _marked(node, family[node], conditional=conditional)


def _marked(node: ast.AST, children: list[ast.AST], *, conditional: bool) -> list[tuple[ast.AST, bool]]:
    """Last first, as a stack takes them."""
    if isinstance(node, ast.Try) and any(map(_copes, node.handlers)):
        children = [*node.finalbody]
    elif isinstance(node, _TESTS):
        test = " ".join(_words(node.test))
        children = [] if _PROBES.search(test.lower()) else children
        conditional |= "__name__" not in test
    elif isinstance(node, ast.With):
        words = {word for item in node.items for word in _words(item)}
        children = [] if words & {"suppress", "raises", "assertRaises"} else children
    conditional |= isinstance(node, _MAY_NOT_RUN)
    marked = []
    for child in children:
        marked.append((child, conditional))
        conditional |= isinstance(child, ast.If) and isinstance(child.body[-1], ast.Return)
    return marked[::-1]


def _words(node: ast.AST) -> list[str]:
    return [str(getattr(part, "id", None) or getattr(part, "attr", "")) for part in ast.walk(node)]


def _copes(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or not set(_CAUGHT).isdisjoint(_words(handler.type))
