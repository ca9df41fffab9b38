"""Which assignments of its own file a name may have its value from."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import (
    LOOPS,
    SCOPES,
    ancestors,
    block_of,
    dotted,
    is_inside,
    module_of,
    parent,
    scope_of,
)

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break)
Reach = tuple[list[ast.AST], bool]
"""Bindings, and whether one of them is made on every path."""


def name_bindings(load: ast.Name) -> list[ast.AST]:
    """The Name, arg, alias, def and class nodes that may have bound it."""
    if "bound_by" not in load.__dict__:
        load.__dict__["bound_by"] = _name_bindings(load)
    bindings: list[ast.AST] = load.__dict__["bound_by"]
    return bindings


def _name_bindings(load: ast.Name) -> list[ast.AST]:
    for above in ancestors(load):
        if isinstance(above, _COMPREHENSIONS) and not is_inside(load, above.generators[0].iter):
            targets = [node for each in above.generators for node in ast.walk(each.target)]
            if found := [node for node in targets if dotted(node) == load.id]:
                return found
    module, scope = module_of(load), scope_of(load)
    home = _home(module, scope, load.id)
    own = [node for node in module.bindings.get((home, load.id), ()) if not _in_comprehension(node)]
    foreign = [
        node
        for (other, name) in module.declared
        if name == load.id and other is not home and _home(module, other, name) is home
        for node in module.bindings.get((other, name), ())
    ]
    if home is scope and len(own) > 1:
        own = reaching(load, own)[0]
    return own + foreign


def _in_comprehension(binding: ast.AST) -> bool:
    return any(isinstance(above, ast.comprehension) for above in ancestors(binding))


def _home(module: Module, scope: ast.AST, name: str) -> ast.AST:
    """The scope that the name belongs to."""
    start = scope
    while not isinstance(scope, ast.Module):
        declared = module.declared.get((scope, name))
        if isinstance(declared, ast.Global):
            break
        visible = scope is start or not isinstance(scope, ast.ClassDef)
        bound = module.bindings.get((scope, name), ())
        if visible and not declared and not all(map(_in_comprehension, bound)):
            return scope
        scope = scope_of(scope)
    return module.tree


def reaching(load: ast.AST, bindings: Sequence[ast.AST]) -> Reach:
    """Those of `bindings`, all in the scope of `load`, that nothing overwrites on some path to it."""
    holders: dict[ast.AST, list[ast.AST]] = {}
    for binding in bindings:
        for holder in (binding, *ancestors(binding)):
            holders.setdefault(holder, []).append(binding)
    found: list[ast.AST] = []
    node, scope = load, scope_of(load)
    while node is not scope:
        above = parent(node)
        if isinstance(node, ast.stmt):
            block = block_of(node)
            earlier, certain = _after_block(block[: block.index(node)], holders)
            found += earlier
            if certain:
                return _unique(found), True
        if isinstance(node, ast.stmt | ast.ExceptHandler):
            heads = [each for each in holders.get(above, ()) if _is_in_head(each, above)]
            if heads and not isinstance(above, SCOPES):
                return _unique(found + heads), True
            if isinstance(above, LOOPS) or (isinstance(above, ast.Try) and node not in above.body):
                found += holders.get(above, ())
        node = above
    parameters = [binding for binding in bindings if isinstance(binding, ast.arg)]
    return _unique(found + parameters), bool(parameters)


def _is_in_head(binding: ast.AST, statement: ast.AST) -> bool:
    return (
        next((each for each in (binding, *ancestors(binding)) if isinstance(each, ast.stmt)), None)
        is statement
    )


def _after_block(block: Sequence[ast.stmt], holders: dict[ast.AST, list[ast.AST]]) -> Reach:
    found: list[ast.AST] = []
    if block and isinstance(block[-1], _LEAVING[:2]):
        return [], True
    for statement in reversed(block):
        if statement in holders:
            bindings, certain = _after(statement, holders)
            found += bindings
            if certain:
                return found, True
    return found, False


def _after(statement: ast.stmt, holders: dict[ast.AST, list[ast.AST]]) -> Reach:
    heads = [each for each in holders[statement] if _is_in_head(each, statement)]
    if isinstance(statement, ast.If):
        yes, no = _after_block(statement.body, holders), _after_block(statement.orelse, holders)
        return heads + yes[0] + no[0], yes[1] and no[1]
    if isinstance(statement, ast.With):
        inner, certain = _after_block(statement.body, holders)
        return (inner, True) if certain else (inner + heads, bool(heads))
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return [], False
    return holders[statement], not isinstance(statement, (*LOOPS, ast.Try, ast.Match))


def _unique(nodes: list[ast.AST]) -> list[ast.AST]:
    return list(dict.fromkeys(nodes))
