"""Code that a migrated job cannot get to: it has one pipeline stage, or refuses to start."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from cfgx.codemods.colossalai_to_deepspeed.job import PLUGINS, BoostedProgram, colossalai_name
from cfgx.codemods.engine.nodes import (
    Function,
    ancestors,
    constant,
    dotted,
    guards,
    last_name,
    parent,
)

_FIXED: dict[str, Any] = {"pp_size": 1, "tp_size": 1, "sp_size": 1, "stage_manager": None}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Gt: operator.gt,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_NEVER_BUILT = ("MoeHybridParallelPlugin", "TorchFSDPPlugin")
_MAX_DEPTH = 3


def is_unreachable(job: BoostedProgram, node: ast.AST, depth: int = _MAX_DEPTH) -> bool:
    if any(_truth(job, test) is (not taken) for test, taken in guards(node)):
        return True
    for above in ancestors(node):
        if isinstance(above, Function) and node not in above.decorator_list and _is_in_body(node, above):
            if is_own_plugin(job, parent(above)):
                return True
            is_function = isinstance(parent(above), ast.Module) and not above.decorator_list
            if is_function and depth and not _is_renamed_or_quoted(job, above.name):
                return all(is_unreachable(job, each, depth - 1) for each in job.named(above.name))
    return False


def is_own_plugin(job: BoostedProgram, node: ast.AST) -> bool:
    """A class of the project's that changes what a plugin does. Building it raises."""
    if not isinstance(node, ast.ClassDef):
        return False
    bases = {colossalai_name(job.flow.name(base)) for base in node.bases}
    methods = {each.name for each in node.body if isinstance(each, Function)}
    is_heir = not bases.isdisjoint((*PLUGINS, "Plugin", "DPPluginBase", "Booster"))
    return is_heir and bool(methods - {"prepare_dataloader"})


def _is_in_body(node: ast.AST, function: Function) -> bool:
    return any(each in function.body for each in (node, *ancestors(node)))


def _is_renamed_or_quoted(job: BoostedProgram, name: str) -> bool:
    return bool(job.mentioning(f"{name} as ", f'"{name}"', f"'{name}'"))


def _truth(job: BoostedProgram, node: ast.expr, depth: int = _MAX_DEPTH) -> bool | None:
    """Known only where it follows from the number of stages or shards."""
    match node:
        case ast.Attribute() if _is_fixed(node):
            return bool(_FIXED[node.attr])
        case ast.Compare(ast.Attribute() as left, [op], [right]) if _is_fixed(left):
            value, bound = _FIXED[left.attr], constant(right)
            if type(op) in _COMPARISONS and isinstance(bound, type(value)):
                return _COMPARISONS[type(op)](value, bound)
        case ast.Call(ast.Name("isinstance"), [_, kind]) if last_name(kind) in _NEVER_BUILT:
            return False
        case ast.UnaryOp(ast.Not()):
            inner = _truth(job, node.operand, depth)
            return None if inner is None else not inner
        case ast.BoolOp():
            deciding = isinstance(node.op, ast.Or)
            truths = [_truth(job, value, depth) for value in node.values]
            return deciding if deciding in truths else None if None in truths else not deciding
        case ast.Name() | ast.Attribute() if depth:
            sources = [parent(each) for each in job.flow.bindings(node)]
            found = {_truth(job, s.value, depth - 1) if isinstance(s, ast.Assign) else None for s in sources}
            return found.pop() if len(found) == 1 else None
    return None


def _is_fixed(node: ast.Attribute) -> bool:
    return node.attr in _FIXED and dotted(node.value).endswith("plugin")
