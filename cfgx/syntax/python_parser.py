"""The one place where Python text becomes a syntax tree. It is quick to import, unlike the evaluator."""

from __future__ import annotations

import ast
import warnings
from functools import lru_cache

from cfgx.base.files import Source, masked, unmasked
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

_SHORT_FILE = 50_000  # characters
_NODE_KINDS = (kind for kind in vars(ast).values() if isinstance(kind, type) and issubclass(kind, ast.AST))
_CHILD_KINDS = {kind for kind in _NODE_KINDS if kind._fields and kind is not ast.Constant}


def python_tree(text: str, path: str = "<text>") -> ast.Module:
    """As `ast.parse`, with its errors, but silent, and for text with bytes that are not UTF-8 too."""
    plain = masked(text)
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(plain, path)
    if plain != text:
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value = unmasked(node.value)
    return tree


def parse_python(text: str, path: str = "<text>") -> ast.Module:
    """The tree of `text`. Raises CfgxError, with the line, where Python itself would refuse it."""
    try:
        return python_tree(text, path)
    except SyntaxError as error:
        raise CfgxError(
            "python-syntax",
            f"this is not valid Python: {error.msg}",
            Position(path, error.lineno or 0),
            "Fix this line. Python cannot run the file either.",
        ) from None
    except (RecursionError, MemoryError, ValueError):
        raise CfgxError(
            "python-limit",
            "the code is nested too deeply, or is not text",
            Position(path),
            "Write the settings as plain values.",
        ) from None


@lru_cache(maxsize=4)
def parse_file(source: Source) -> ast.Module:
    """As `parse_python`, for the readers and rules that share a file's tree. They must not change it."""
    return parse_python(source.text, source.path)


_parse_short_file = lru_cache(maxsize=32)(parse_file)


def parse_imported(source: Source) -> ast.Module:
    """As `parse_file`. The jobs of one folder import the same modules, so more trees are kept, if small."""
    return _parse_short_file(source) if len(source.text) < _SHORT_FILE else parse_file(source)


def parse_file_or_empty(source: Source) -> ast.Module:
    """The shared tree of a file, or an empty one where it is not Python that this interpreter can parse."""
    try:
        return parse_file(source)
    except CfgxError:
        return ast.Module([], [])


def parse_python_or_empty(text: str) -> ast.Module:
    """The tree of `text`, or an empty one where it is not Python that this interpreter can parse."""
    try:
        return parse_python(text)
    except CfgxError:
        return ast.Module([], [])


def parse_expression(text: str) -> ast.expr | None:
    """The tree of `text`, or None where it is not one expression.

    A RecursionError passes: it may be the caller that is nested too deeply.
    """
    try:
        tree = python_tree(text)
    except (SyntaxError, MemoryError, ValueError):
        return None
    match tree.body:
        case [ast.Expr(expression)]:
            return expression
    return None


def children_of(node: ast.AST) -> list[ast.AST]:
    """A node's children, without the constants, contexts and operators, which are most of a tree."""
    children = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            for child in value:
                if type(child) in _CHILD_KINDS:
                    children.append(child)
        elif type(value) in _CHILD_KINDS:
            children.append(value)
    return children
