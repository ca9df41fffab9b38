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
_SKIPPED = "its assignment is skipped if an environment variable or a file is missing"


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
        _forget_assigned(ev, handler, _REASON)
    if any(isinstance(handler.body[-1], ast.Pass) for handler in node.handlers):
        forget_what_may_be_skipped(ev, node.body)


def forget_what_may_be_skipped(ev: Evaluator, body: list[ast.stmt]) -> None:
    """For a body whose errors are swallowed: it may stop at a variable or a file that was not found."""
    may_have_stopped = False
    for statement in body:
        if may_have_stopped:
            _forget_assigned(ev, statement, _SKIPPED)
        may_have_stopped |= any(_may_be_absent(ev, part) for part in ast.walk(statement))


def _forget_assigned(ev: Evaluator, code: ast.AST, reason: str) -> None:
    for part in ast.walk(code):
        match part:
            case ast.Name(ctx=ast.Store(), id=name):
                names = ev.scope.outer.get(name, ev.scope).names
                if name in names:
                    forget_key(ev, names, name, reason)
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()) if _is_path(ev, part.value):
                key = part.attr if isinstance(part, ast.Attribute) else _constant(part.slice)
                for owner in containers(ev.value(part.value)):
                    forget_key(ev, owner, key, reason)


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
