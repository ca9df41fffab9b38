"""How long the loop runs: steps, or epochs over a loader."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from typing import Any

from cfgx.base.values import Unknown
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.values import Call, Item, Loop, settle, walk
from cfgx.translator.arithmetic import compute
from cfgx.translator.colossalai.loop import Update, turns
from cfgx.translator.draft import Draft


def read_length(draft: Draft, run: PythonRun, update: Update | Unknown) -> None:
    if isinstance(update, Unknown) or not update.step.loops:
        return
    nest = update.step.loops
    counts = [turns(each) for each in nest]
    total = compute(lambda gate, *each: math.prod(each[:-1]) * (each[-1] // gate), update.gate, *counts)
    if exits := [test for each in nest for test in _exits(each)]:
        # Where the outer loop has a count of its own, the data decides which of the two ends the run.
        limit = _step_limit(run, update, exits)
        if not isinstance(total, Unknown):
            limit = compute(min, limit, total)
        elif len(nest) > 1 and isinstance(counts[0], int):
            limit = Unknown("the run ends after its epochs or at a `break`", nest[0].position)
        draft.take("run.steps", draft.state("steps", limit, nest[0].position))
    elif isinstance(counts[-1], Unknown) and any(map(_is_loader, walk(nest[-1].iterable))):
        epochs = compute(lambda *each: math.prod(each), *counts[:-1])
        draft.take("run.epochs", draft.state("epochs", epochs, nest[0].position))
        reason = "the run counts epochs, whose length depends on the size of the dataset"
        draft.put("run.steps", Unknown(reason, nest[-1].position))
    else:
        draft.take("run.steps", draft.state("steps", total, nest[0].position))


def _is_loader(value: Any) -> bool:
    if isinstance(value, Item) and isinstance(value.owner, Call):
        return value.owner.method == "boost" and value.key == 3
    return isinstance(value, Call) and "loader" in value.method.lower()


def _exits(loop: Loop) -> Iterator[ast.expr | None]:
    """The tests on which this very loop ends early; None for a `break` that is under no test."""
    if isinstance(loop.node, ast.While) and not isinstance(loop.node.test, ast.Constant):
        yield ast.UnaryOp(ast.Not(), loop.node.test)
    pending: list[tuple[ast.AST, ast.expr | None]] = [
        (node, None) for node in ast.iter_child_nodes(loop.node)
    ]
    while pending:
        node, test = pending.pop()
        if isinstance(node, ast.Break):
            yield test
        elif isinstance(node, ast.If):
            pending += [*((part, node.test) for part in node.body), *((part, None) for part in node.orelse)]
        elif isinstance(node, ast.stmt | ast.ExceptHandler) and not isinstance(node, ast.For | ast.While):
            pending += ((part, test) for part in ast.iter_child_nodes(node))


def _step_limit(run: PythonRun, update: Update, exits: list[ast.expr | None]) -> Any:
    """N, where every exit is `counter >= N` and the counter goes up with each optimizer step."""
    limits = {_limit_of(run, test, _counters(update)) for test in exits}
    limit = limits.pop() if len(limits) == 1 else None
    return (
        Unknown("a condition in the code decides when the loop ends", update.step.loops[-1].position)
        if limit is None
        else limit
    )


def _limit_of(run: PythonRun, test: ast.expr | None, counters: set[str]) -> int | None:
    match test:
        case ast.Compare(counter, [ast.GtE() | ast.Eq()], [bound]) | ast.UnaryOp(
            ast.Not(), ast.Compare(counter, [ast.Lt()], [bound])
        ) if ast.unparse(counter) in counters:
            value = settle(_value_of(run, bound))
            return value if isinstance(value, int) else None
    return None


def _value_of(run: PythonRun, node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name.isupper():
            return run.names.get(name)
        case ast.Attribute(ast.Name("args"), name) if run.arguments:
            return run.arguments[-1].attributes.get(name)
    return None


def _counters(update: Update) -> set[str]:
    """What gets `+= 1` in the same block as `optimizer.step()`."""
    for node in ast.walk(update.step.loops[-1].node):
        block = getattr(node, "body", None)
        if isinstance(block, list) and any(
            getattr(line, "value", None) is update.step.node for line in block
        ):
            increments = (
                line for line in block if isinstance(line, ast.AugAssign) and isinstance(line.op, ast.Add)
            )
            return {ast.unparse(line.target) for line in increments if ast.unparse(line.value) == "1"}
    return set()
