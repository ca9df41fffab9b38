"""How a loop's backward calls and steps lie to one another."""

from __future__ import annotations

import ast
from typing import NamedTuple

from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.nodes import (
    LOOPS,
    Function,
    ancestors,
    arguments,
    block_of,
    constant,
    dotted,
    is_inside,
    loops_around,
    parent,
    scope_of,
    statement_of,
)

_MAX_CALLS = 4


class Gate(NamedTuple):
    """`if (counter + offset) % period == 0`, around the step."""

    branch: ast.If
    period: ast.expr
    counter: ast.expr
    offset: int
    test: ast.expr
    """The comparison itself, which the branch may read from a variable."""


def path_into(flow: Flow, node: ast.AST, block: list[ast.stmt], depth: int = _MAX_CALLS) -> list[ast.AST]:
    """The nodes from a statement of `block` down to `node`, through calls. Empty if there is no such way."""
    path: list[ast.AST] = []
    for above in (node, *ancestors(node)):
        path.insert(0, above)
        if above in block:
            return path
        if isinstance(above, Function):
            ways = (path_into(flow, call, block, depth - 1) for call in flow.callers(above) if depth)
            found = [way for way in ways if way]
            return [*found[0], *path] if len(found) == 1 else []
    return []


def comes_before(one: list[ast.AST], other: list[ast.AST]) -> bool:
    """For two paths into one block."""
    first, second = next((a, b) for a, b in zip(one, other, strict=False) if a is not b)
    return scope_of(first) is scope_of(second) and _start(first) < _start(second)


def _start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def jumps(statements: list[ast.stmt], after: ast.AST | None = None) -> bool:
    """Whether control may leave them other than at their end, by a jump that follows `after`."""
    for statement in statements:
        for node in ast.walk(statement):
            if isinstance(node, ast.Continue | ast.Break | ast.Return) and (
                after is None or _start(node) > _start(after)
            ):
                loops = [] if isinstance(node, ast.Return) else loops_around(node)
                stays = loops and is_inside(loops[0], statement)
                if scope_of(node) is scope_of(statement) and not stays:
                    return True
    return False


def way_to_step(flow: Flow, backward: ast.Call, step: ast.stmt) -> list[ast.AST]:
    """The path to `backward` from the block of `step`, if that statement always follows it. Else empty."""
    block = block_of(step)
    path = path_into(flow, backward, block[: block.index(step)])
    if not path or not isinstance(path[0], ast.stmt):
        return []
    call = next(each for each in path if isinstance(each, ast.Call))
    return [] if jumps(block[block.index(path[0]) : block.index(step)], call) else path


def repeats(path: list[ast.AST]) -> list[ast.AST]:
    return [each for each in path if isinstance(each, LOOPS)]


def gate_around(flow: Flow, step: ast.Call) -> Gate | None:
    statement = statement_of(step)
    branch = parent(statement)
    if not isinstance(branch, ast.If) or branch.orelse:
        return None
    test = branch.test
    bindings = flow.bindings(test) if isinstance(test, ast.Name) else []
    if len(bindings) == 1 and isinstance(assigned := parent(bindings[0]), ast.Assign):
        test = assigned.value
    is_either = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or)
    for each in test.values if isinstance(test, ast.BoolOp) and is_either else [test]:
        match each:
            case ast.Compare(ast.BinOp(counter, ast.Mod(), count), [ast.Eq()], [rest]):
                if constant(rest) != 0 and not _is_one_less(rest, count):
                    return None
                offset = 0 if constant(rest) == 0 else 1
                if isinstance(counter, ast.BinOp) and isinstance(counter.op, ast.Add) and offset == 0:
                    counter, offset = (counter.left, 1) if constant(counter.right) == 1 else (counter, 0)
                return Gate(branch, count, counter, offset, test)
    return None


def _is_one_less(node: ast.expr, count: ast.expr) -> bool:
    return ast.unparse(node) == f"{ast.unparse(count)} - 1"


def counts_as_the_engine(flow: Flow, gate: Gate) -> bool:
    """Whether the gate opens at every count-th batch since the start, as DeepSpeed's own does."""
    loop = parent(gate.branch)
    if not isinstance(loop, ast.For) or not isinstance(gate.test, ast.Compare):
        return False
    first = _first_count(loop, dotted(gate.counter))
    skips = any(isinstance(node, ast.Continue) for node in ast.walk(loop))
    is_loops_own = all(is_inside(each, loop.target) for each in flow.bindings(gate.counter))
    return first == 1 - gate.offset and is_loops_own and not skips and runs_once(flow, loop)


def _first_count(loop: ast.For, name: str) -> object:
    match loop.target, loop.iter:
        case ast.Tuple([ast.Name(counter), _]), ast.Call(ast.Name("enumerate")) as call if counter == name:
            start = arguments(call, ("iterable", "start")).get("start")
            return constant(start) if start else 0
        case ast.Name(counter), ast.Call(ast.Name("range"), bounds) if counter == name and len(bounds) < 3:
            return constant(bounds[0]) if len(bounds) == 2 else 0
    return None


def runs_once(flow: Flow, node: ast.AST, depth: int = _MAX_CALLS) -> bool:
    scope = scope_of(node)
    if loops_around(node) or isinstance(scope, ast.Module):
        return not loops_around(node)
    callers = flow.callers(scope)
    return depth > 0 and len(callers) == 1 and runs_once(flow, callers[0], depth - 1)


def holds_until(test: ast.expr, statements: list[ast.stmt]) -> bool:
    """Whether `test` gives before these statements what it gives after them."""
    read = {dotted(node) for node in ast.walk(test)} - {""}
    nodes = [node for statement in statements for node in ast.walk(statement)]
    stored = {dotted(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
    is_pure = all(dotted(node.func) == "len" for node in ast.walk(test) if isinstance(node, ast.Call))
    called = {
        dotted(n.func.value) for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Attribute)
    }
    return is_pure and read.isdisjoint(stored | called)
