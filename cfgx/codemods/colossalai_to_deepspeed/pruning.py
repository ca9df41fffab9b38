"""Removes the branches that only a pipeline takes: a migrated job has one stage, or refuses to start."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from cfgx.codemods.colossalai_to_deepspeed.job import (
    PROFILES,
    BoostedProgram,
    colossalai_name,
    members,
    method_calls,
)
from cfgx.codemods.engine.changes import code, operand
from cfgx.codemods.engine.nodes import NOT_CONSTANT, constant, dotted, last_name, parent, statement_of

FIXED: dict[str, Any] = {"pp_size": 1, "tp_size": 1, "sp_size": 1, "ep_size": 1, "stage_manager": None}
"""The plugin's attributes in a job that is only data parallel."""
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_DECIDING = frozenset({ast.If, ast.IfExp, ast.Compare, ast.BoolOp})
_SUBCLASSES = {
    "HybridParallelPlugin": ("hybrid", "moe"),
    "PipelinePluginBase": ("hybrid", "moe"),
    "DPPluginBase": ("ddp", "zero", "gemini", "fsdp"),
    "Plugin": tuple(PROFILES.values()),
} | {name: (profile,) for name, profile in PROFILES.items() if profile != "hybrid"}


def prune_pipeline(job: BoostedProgram) -> None:
    pruner = _Pruner(job)
    if pruner.fixed or pruner.piped or pruner.class_tests or pruner.never:
        for module in job.modules:
            for node in module.nodes:
                if (type(node) in _DECIDING or node in pruner.class_tests) and job.is_live(node):
                    pruner.visit(node)


class _Pruner:
    """Works out which side of each branch a job with one pipeline stage takes."""

    def __init__(self, job: BoostedProgram) -> None:
        self.job = job
        self.fixed = {member: FIXED[member.attr] for member in members(job.plugins, *FIXED)}
        self.piped = set(map(statement_of, method_calls(job.boosters, "execute_pipeline")))
        self.class_tests = {
            call: profiles
            for use in job.plugins
            if isinstance(call := parent(use), ast.Call) and (profiles := self._profiles(call))
        }
        self.never = {
            call for use in job.boosters if isinstance(call := parent(use), ast.Call) and self._profiles(call)
        }
        """Tests of whether the Booster itself is a plugin."""

    def _profiles(self, call: ast.Call) -> tuple[str, ...]:
        if dotted(call.func) != "isinstance" or len(call.args) != 2:
            return ()
        classes = call.args[1].elts if isinstance(call.args[1], ast.Tuple) else call.args[1:]
        found = [_SUBCLASSES.get(colossalai_name(self.job.flow.name(each)), ()) for each in classes]
        return tuple(dict.fromkeys(each for group in found for each in group)) if all(found) else ()

    def visit(self, node: ast.AST) -> None:
        job = self.job
        if isinstance(node, ast.If) and (taken := self._side(node)) is not None:
            job.gone.update((node.test, *(node.orelse if taken else node.body)))
            job.change.keep_side(node, taken)
        elif isinstance(node, ast.IfExp) and (taken := self._truth(node.test)) is not None:
            job.gone.update((node.test, node.orelse if taken else node.body))
            job.change.replace(node, operand(node.body if taken else node.orelse))
        elif _is_boolean(node) and isinstance(node, ast.expr) and self._truth(node) is False:
            job.gone.add(node)
            job.change.replace(node, "False")
        elif isinstance(node, ast.Call) and node in self.class_tests:
            profiles = self.class_tests[node]
            asked = ", ".join(f'"{each}"' for each in profiles)
            test = f"in ({asked})" if len(profiles) > 1 else f"== {asked}"
            new = f'{code(node.args[0])}["profile"] {test}'
            is_bare = isinstance(parent(node), ast.stmt | ast.IfExp | ast.BoolOp | ast.Call | ast.keyword)
            job.change.replace(node, new if is_bare else f"({new})")
            job.gone.add(node.args[1])
            job.tests_class = True

    def _side(self, branch: ast.If) -> bool | None:
        """`execute_pipeline` fails on one stage, so a branch that calls it was not taken."""
        known = self._truth(branch.test)
        body, orelse = (any(self._pipes(each) for each in block) for block in (branch.body, branch.orelse))
        return orelse if known is None and body != orelse and branch.orelse else known

    def _pipes(self, statement: ast.stmt) -> bool:
        inner = statement.body if isinstance(statement, ast.For | ast.With) else ()
        return statement in self.piped or any(map(self._pipes, inner))

    def _truth(self, node: ast.expr, depth: int = 0) -> bool | None:
        """Known only where it follows from the number of stages or shards."""
        match node:
            case ast.Call() if node in self.never:
                return False
            case ast.Attribute() if node in self.fixed:
                return bool(self.fixed[node])
            case ast.Compare(left=ast.Attribute() as left, ops=[op], comparators=[right]):
                bound = constant(right)
                if left in self.fixed and type(op) in _COMPARISONS and bound is not NOT_CONSTANT:
                    same_kind = isinstance(bound, type(self.fixed[left]))
                    return _COMPARISONS[type(op)](self.fixed[left], bound) if same_kind else None
            case ast.UnaryOp(op=ast.Not()):
                inner = self._truth(node.operand, depth)
                return None if inner is None else not inner
            case ast.BoolOp():
                deciding = isinstance(node.op, ast.Or)
                truths = [self._truth(value, depth) for value in node.values]
                if deciding in truths and all(map(_is_pure, node.values[: truths.index(deciding)])):
                    return deciding
                return None if None in truths else not deciding
            case ast.Name() | ast.Attribute() if depth < 3:
                sources = [parent(each) for each in self.job.flow.bindings(node)]
                found = {
                    self._truth(s.value, depth + 1) if isinstance(s, ast.Assign) else None for s in sources
                }
                return found.pop() if len(found) == 1 else None
        return None


def _is_boolean(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) or (isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And))


def _is_pure(node: ast.expr) -> bool:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return all(last_name(call.func) in ("isinstance", "hasattr", "getattr") for call in calls)
