"""Restates an expression of the loop, such as the accumulation count, at the place of `boost`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence

from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.nodes import (
    NOT_CONSTANT,
    Function,
    block_of,
    constant,
    dotted,
    guards,
    is_inside,
    module_of,
    parent,
    scope_of,
    statement_of,
)

_MAX_DEPTH = 8
_PURE = ("int", "float", "max", "min")


def carried(flow: Flow, node: ast.expr, to: ast.AST) -> str | None:
    """Code that has, just before `to`, the value that `node` has where it stands."""
    found = _carry(flow, node, to, _MAX_DEPTH)
    return ast.unparse(found) if found else None


def _carry(flow: Flow, node: ast.expr, to: ast.AST, depth: int) -> ast.expr | None:
    if constant(node) is not NOT_CONSTANT:
        return node
    if depth == 0:
        return None
    if isinstance(node, ast.Name):
        bindings = flow.bindings(node)
        if bindings and (_is_visible(node.id, bindings, to) or _is_same_self(node, to)):
            return node
        return _from_sources(flow, bindings, to, depth)
    if isinstance(node, ast.Attribute):
        stores = [each for each in flow.bindings(node) if isinstance(each, ast.Attribute)]
        if flow.name(node):  # an imported object, whose fields `flow` does not follow
            stores += [
                each for each in module_of(node).stores.get(node.attr, ()) if dotted(each) == dotted(node)
            ]
        owner = _carry(flow, node.value, to, depth - 1)
        if owner and all(_is_settled(flow, store, to) for store in stores):
            return ast.Attribute(owner, node.attr)
        is_field = len(stores) == 1 and _is_in_constructor(stores[0]) and not guards(stores[0])
        return _from_sources(flow, stores, to, depth) if is_field else None
    fields = _operands(node)
    if not fields:
        return None
    rebuilt = copy.copy(node)
    for field in fields:
        old = getattr(node, field)
        new = [_carry(flow, each, to, depth - 1) for each in (old if isinstance(old, list) else [old])]
        if None in new:
            return None
        setattr(rebuilt, field, new if isinstance(old, list) else new[0])
    return rebuilt


def _from_sources(flow: Flow, bindings: Sequence[ast.AST], to: ast.AST, depth: int) -> ast.expr | None:
    sources = [value for binding in bindings for value in _values(flow, binding)]
    found = [value and _carry(flow, value, to, depth - 1) for value in sources]
    return found[0] if len({each and ast.dump(each) for each in found}) == 1 else None


def _is_same_self(name: ast.Name, to: ast.AST) -> bool:
    cls = scope_of(scope_of(name))
    return name.id == "self" and isinstance(cls, ast.ClassDef) and cls is scope_of(scope_of(to))


def _is_in_constructor(node: ast.AST) -> bool:
    return getattr(scope_of(node), "name", "") in ("__init__", "__post_init__")


def _is_settled(flow: Flow, store: ast.Attribute, to: ast.AST) -> bool:
    """Whether the assignment is over by the time of `to`: it is above it, or where the object is made."""
    if scope_of(store) is scope_of(to):
        return store.lineno < statement_of(to).lineno
    return _is_in_constructor(store) or all(
        isinstance(made, ast.Call) and scope_of(made) is scope_of(store)
        for made, _ in flow.origins(store.value)
    )


def _operands(node: ast.expr) -> tuple[str, ...]:
    match node:
        case ast.Subscript():
            return ("value", "slice")
        case ast.BinOp():
            return ("left", "right")
        case ast.Compare():
            return ("left", "comparators")
        case ast.BoolOp():
            return ("values",)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _PURE:
            return ("args",)
    return ()


def _values(flow: Flow, binding: ast.AST) -> list[ast.expr | None]:
    above, function = parent(binding), scope_of(binding)
    if isinstance(binding, ast.arg) and isinstance(function, Function):
        named = [*function.args.posonlyargs, *function.args.args]
        defaults = dict(zip(reversed(named), reversed(function.args.defaults), strict=False))
        passed = (flow.passed(call, function) for call in flow.callers(function))
        return [each.get(binding.arg, defaults.get(binding)) for each in passed] or [None]
    return [above.value if isinstance(above, ast.Assign | ast.AnnAssign) else None]


def _is_visible(name: str, bindings: list[ast.AST], at: ast.AST) -> bool:
    """Whether `name`, written at `at`, has its last value from among `bindings`."""
    module, scope = module_of(at), scope_of(at)
    own = module.bindings.get((scope, name))
    if not own:
        homes = module.bindings.get((module.tree, name), [])
        imported = len(homes) == 1 and isinstance(homes[0], ast.alias) and len(bindings) == 1
        return homes == bindings or (imported and module_of(bindings[0]) is not module)
    if not set(bindings) <= set(own) or any(
        getattr(each, "lineno", 0) >= statement_of(at).lineno for each in own
    ):
        return False
    return set(bindings) == set(own) and (len(own) > 1 or _is_always_made(own[0], at))


def _is_always_made(binding: ast.AST, at: ast.AST) -> bool:
    if isinstance(binding, ast.arg):
        return True
    return any(is_inside(at, statement) for statement in block_of(statement_of(binding)))
