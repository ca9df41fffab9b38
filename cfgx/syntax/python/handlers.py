"""The handlers of exceptions that reading cannot see coming, such as a library's or a missing file's."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from cfgx.base.values import Unknown
from cfgx.syntax.python.forgetting import ANY_KEY, containers, forget_key
from cfgx.syntax.python.opening import read_file
from cfgx.syntax.python.values import MISSING

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_REASON = "an exception handler may change it, and cfgx cannot determine whether that runs"


def forget_what_handlers_set(ev: Evaluator, node: ast.Try | ast.TryStar, *, has_calls: bool) -> None:
    """For a body that was read to its end. Imports are taken to succeed, and so is a training step."""
    parts = [part for statement in node.body for part in ast.walk(statement)]
    if ev.loops or any(isinstance(part, ast.Import | ast.ImportFrom) for part in parts):
        return
    if not has_calls and not any(_may_be_absent(ev, part) for part in parts):
        return
    for handler in node.handlers:
        if isinstance(handler.body[-1], ast.Raise):
            continue
        for part in ast.walk(handler):
            match part:
                case ast.Name(ctx=ast.Store(), id=name):
                    names = ev.scope.outer.get(name, ev.scope).names
                    if name in names:
                        forget_key(ev, names, name, _REASON)
                case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()) if _is_path(
                    ev, part.value
                ):
                    key = part.attr if isinstance(part, ast.Attribute) else _constant(part.slice)
                    for owner in containers(ev.value(part.value)):
                        forget_key(ev, owner, key, _REASON)


def _may_be_absent(ev: Evaluator, node: ast.AST) -> bool:
    """Whether it reads a variable or a file that was not found."""
    match node:
        case ast.Subscript(value=ast.Attribute(attr="environ"), slice=ast.Constant(value=str(name))):
            return name not in ev.inputs.environment and name not in ev.inputs.given
        case ast.Call(func=ast.Name(id="open"), args=[ast.Constant(value=str(path)), *_]):
            return isinstance(read_file(ev, path), Unknown)
    return False


def _constant(node: ast.expr) -> object:
    return node.value if isinstance(node, ast.Constant) else ANY_KEY


def _is_path(ev: Evaluator, node: ast.expr) -> bool:
    """Whether it is a variable with attributes and constant keys, which can be read without any effect."""
    while isinstance(node, ast.Attribute) or (
        isinstance(node, ast.Subscript) and _constant(node.slice) is not ANY_KEY
    ):
        node = node.value
    return isinstance(node, ast.Name) and ev.scope.lookup(node.id) is not MISSING
