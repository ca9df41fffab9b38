"""Questions about a node of a `Module`'s tree."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Position

if TYPE_CHECKING:
    from cfgx.codemods.engine.module import Module

Function = ast.FunctionDef | ast.AsyncFunctionDef
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
NOT_CONSTANT: Any = object()


def parent(node: ast.AST) -> ast.AST:
    """The node above. The root, and an operator, have only themselves."""
    above: ast.AST = node.__dict__.get("above", node)
    return above


def ancestors(node: ast.AST) -> Iterator[ast.AST]:
    while (above := node.__dict__.get("above", node)) is not node:
        yield above
        node = above


def module_of(node: ast.AST) -> Module:
    module: Module = node.__dict__["owner"]
    return module


def position(node: ast.AST) -> Position:
    return Position(module_of(node).path, getattr(node, "lineno", 0))


def statement_of(node: ast.AST) -> ast.stmt:
    return next(each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))


def scope_of(node: ast.AST) -> ast.AST:
    """The function, lambda, class or module in which `node` is evaluated or bound."""
    scope: ast.AST = node.__dict__["scope"]
    return scope


def block_of(statement: ast.AST) -> list[ast.stmt]:
    """The list of statements that holds `statement`; empty for an except or case clause."""
    blocks = (getattr(parent(statement), field, ()) for field in ("body", "orelse", "finalbody"))
    return next((block for block in blocks if isinstance(block, list) and statement in block), [])


def is_inside(node: ast.AST, outer: ast.AST) -> bool:
    return node is outer or outer in ancestors(node)


def loops_around(node: ast.AST) -> list[ast.AST]:
    """The loops of the node's own function, innermost first."""
    return [each for each in ancestors(node) if isinstance(each, LOOPS) and scope_of(each) is scope_of(node)]


def guards(node: ast.AST) -> list[tuple[ast.expr, bool]]:
    """Each test above `node`, innermost first, and the side that `node` is on. `not` is folded in."""
    found = []
    for above in ancestors(node):
        if isinstance(above, ast.If | ast.IfExp) and node is not above.test:
            test = above.test
            taken = node is above.body or (isinstance(above, ast.If) and node in above.body)
            while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                test, taken = test.operand, not taken
            found.append((test, taken))
        node = above
    return found


def exclusive(one: ast.AST, other: ast.AST) -> bool:
    """Whether the two lie on opposite sides of one test, or of two that are spelt alike."""
    sides = {(ast.dump(test), taken) for test, taken in guards(one)}
    return any((ast.dump(test), not taken) in sides for test, taken in guards(other))


def dotted(node: ast.AST) -> str:
    """`a.b.c` as written, or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def call_of(node: ast.AST) -> ast.Call | None:
    """The call whose callee is `node`."""
    above = parent(node)
    return above if isinstance(above, ast.Call) and above.func is node else None


def attribute_of(node: ast.AST) -> ast.Attribute | None:
    """The `node.something` around `node`."""
    above = parent(node)
    return above if isinstance(above, ast.Attribute) else None


def is_statement(node: ast.AST) -> bool:
    """Whether the expression stands alone, so that its value is not used."""
    return isinstance(parent(node), ast.Expr)


def constant(node: ast.AST | None) -> Any:
    """A literal's value, else NOT_CONSTANT."""
    try:
        return ast.literal_eval(node) if isinstance(node, ast.expr) else NOT_CONSTANT
    except (ValueError, TypeError):
        return NOT_CONSTANT


def has_spread(call: ast.Call) -> bool:
    return any(isinstance(a, ast.Starred) for a in call.args) or any(k.arg is None for k in call.keywords)


def arguments(call: ast.Call, names: tuple[str, ...] | list[str] = ()) -> dict[str, ast.expr]:
    """The arguments by name, where `names` are the positional ones. `*x` and `**x` are left out."""
    found = {}
    for name, value in zip(names, call.args, strict=False):
        if isinstance(value, ast.Starred):
            break
        found[name] = value
    return found | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
