"""The names of ColossalAI that one file uses, without running it."""

import ast
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from cfgx.base.patterns import lazy_pattern
from cfgx.checks.subjects import Text
from cfgx.frameworks.colossalai import NAME
from cfgx.schemas.colossalai_names import is_module
from cfgx.syntax.python_imports import bound_path, imported_path, local_name
from cfgx.syntax.python_parser import children_of, parse_python_or_empty

_CAUGHT = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError", "Exception", "BaseException")
_PROBES = lazy_pattern(
    r"version|type_checking|hasattr|signature|find_spec|legacy|(?<![a-z])(old|new)(?![a-z])"
)
_FIRST_DEFINITION = lazy_pattern(r"\n(?:def |class |@)")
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


def may_use(text: Text, release: str, is_wanted: Callable[[Use], bool]) -> bool:
    """False where the imports alone show that no wanted name is in reach, which saves parsing the rest."""
    imports = _imports_at_top(text)
    return imports is None or any(
        isinstance(use.node, ast.Import) or is_module(use.name, release) or is_wanted(use) for use in imports
    )


@lru_cache(maxsize=2)
def _imports_at_top(text: Text) -> list[Use] | None:
    """The library's names that are imported above the first definition; None if there may be others."""
    code = text.source.text
    start = _FIRST_DEFINITION.search(code)
    if start is None or NAME in code[start.start() :]:
        return None
    top = code[: start.start()]
    tree = parse_python_or_empty(top)
    nodes = _Mentions(top.split("\n"), [NAME]).nodes(tree)
    statements = (node for node in nodes if isinstance(node, _IMPORTS))
    uses = (Use(imported_path(node, alias), node, False) for node in statements for alias in node.names)
    return [use for use in uses if use.name.startswith(NAME)] if tree.body else None


class _Mentions:
    """The lines that hold one of some words. Most statements of a file hold none, and need no visit."""

    def __init__(self, lines: list[str], words: Iterable[str]) -> None:
        self._numbers = sorted({at for word in words for at, line in enumerate(lines, 1) if word in line})

    def may_be_in(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.stmt):
            return True
        first = (getattr(node, "decorator_list", None) or [node])[0].lineno
        at = bisect_left(self._numbers, first)
        return at < len(self._numbers) and self._numbers[at] <= (node.end_lineno or first)

    def nodes(self, tree: ast.Module) -> list[ast.AST]:
        nodes: list[ast.AST] = [tree]
        for node in nodes:
            nodes += filter(self.may_be_in, children_of(node))
        return nodes


def nodes_naming(text: Text, *words: str) -> list[ast.AST]:
    """The nodes of each statement in which one of the words occurs."""
    return _Mentions(text.source.text.split("\n"), words).nodes(text.tree)


@lru_cache(maxsize=2)
def uses_in(text: Text) -> Uses:
    """Code that copes with several releases, by `try` or by asking for the version, is left out."""
    imports = (node for node in nodes_naming(text, NAME) if isinstance(node, _IMPORTS))
    names = {
        local_name(alias)
        for node in imports
        for alias in node.names
        if bound_path(node, alias).startswith(NAME)
    }
    found = Uses([], [], [])
    if not names:
        return found
    mentions = _Mentions(text.source.text.split("\n"), {NAME, *names})
    bound: dict[str, set[str]] = {}
    for node in mentions.nodes(text.tree):
        if isinstance(node, _IMPORTS):
            for alias in node.names:
                bound.setdefault(local_name(alias), set()).add(bound_path(node, alias))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.setdefault(node.id, set()).add("")
        elif isinstance(node, _DEFINITIONS):
            bound.setdefault(node.arg if isinstance(node, ast.arg) else node.name, set()).add("")
    roots = {local: min(paths) for local, paths in bound.items() if len(paths) == 1}
    for node, conditional in _reached(text.tree, mentions):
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


def _reached(tree: ast.Module, mentions: _Mentions) -> Iterator[tuple[ast.AST, bool]]:
    """Each node, and whether it is conditional. A function is sure only once sure code calls it."""
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    functions: list[ast.FunctionDef] = []
    called = {"main"}
    while pending or functions:
        if not pending:
            function = next((each for each in functions if each.name in called), functions[0])
            functions.remove(function)
            pending = _marked(function, children_of(function), conditional=function.name not in called)
            continue
        node, conditional = pending.pop()
        # Sure code is visited in any case, for the functions that it calls.
        if conditional and not isinstance(node, ast.FunctionDef) and not mentions.may_be_in(node):
            continue
        yield node, conditional
        if isinstance(node, ast.Call) and not conditional:
            called.add(getattr(node.func, "id", ""))
        if isinstance(node, ast.FunctionDef):
            functions.append(node)
        elif children := children_of(node):
            pending += _marked(node, children, conditional=conditional)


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
