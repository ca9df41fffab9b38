"""Loops: unrolled where they only compute, and read once where they train."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.attempts import Savepoint, roll_back, take_savepoint
from cfgx.syntax.python.branches import PathEndedError, branch, evaluate_test, join_paths, run_until, truth
from cfgx.syntax.python.heap import Moment, may_be_missing
from cfgx.syntax.python.operators import choose
from cfgx.syntax.python.scopes import Variables
from cfgx.syntax.python.sequences import elements
from cfgx.syntax.python.values import MISSING, Carried, Choice, Loop, LoopItem, Operation, same

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_PASSES = 4
MAX_ALWAYS_UNROLLED = 32
MAX_STEPS_UNROLLED = 15_000


class _NotUnrolledError(Exception):
    """The loop turns out to depend on something that is not known."""


def run_loop(ev: Evaluator, node: ast.For | ast.While) -> None:
    iterable = ev.value(node.iter) if isinstance(node, ast.For) else None
    items = elements(ev, iterable)
    if (
        items is not None
        and len(items) <= MAX_ALWAYS_UNROLLED
        and not isinstance(iterable, range | Operation)
    ):
        join_paths(ev, *run_until(ev, ("break",), lambda: _unroll(ev, node, items, None)))
        return
    if items is not None or isinstance(node, ast.While):
        savepoint = take_savepoint(ev)
        try:
            outcome = run_until(ev, ("break",), lambda: _unroll(ev, node, items, savepoint))
            _insist_on_pure(ev, savepoint)
            join_paths(ev, *outcome)
            return
        except _NotUnrolledError:
            roll_back(ev, savepoint)
        finally:
            ev.heap.release(savepoint.moment)
    _read_once(ev, node, iterable)


def _insist_on_pure(ev: Evaluator, savepoint: Savepoint | None) -> None:
    if savepoint is not None and len(ev.calls) > savepoint.calls:
        raise _NotUnrolledError


def _unroll(
    ev: Evaluator, node: ast.For | ast.While, items: Sequence[Any] | None, start: Savepoint | None
) -> None:
    escapes = len(ev.escapes)
    if isinstance(node, ast.For):
        for item in items or ():
            ev.assign(node.target, item)
            _pass(ev, node)
            _insist_on_pure(ev, start)
            if start is not None and start.steps - ev.budget.steps > MAX_STEPS_UNROLLED:
                raise _NotUnrolledError
    else:
        while (goes_on := truth(ev, evaluate_test(ev, node.test))) is not False:
            if goes_on is None or len(ev.escapes) != escapes:
                raise _NotUnrolledError
            _pass(ev, node)
            _insist_on_pure(ev, start)
    ev.block(node.orelse)


def _pass(ev: Evaluator, node: ast.For | ast.While) -> None:
    ev.spend(2)
    join_paths(ev, *run_until(ev, ("continue",), lambda: ev.block(node.body)))


def _read_once(ev: Evaluator, node: ast.For | ast.While, iterable: Any) -> None:
    """Read the body with everything that it changes symbolic; a first reading finds what that is."""
    loop = Loop(iterable, node, ev.here(node), is_while=isinstance(node, ast.While))
    names = ev.scope.names
    if not ev.loops:
        ev.changed_by.clear()
    # An inner loop is read again in each pass of the outer ones; what it changed last time saves passes.
    earlier = ev.changed_by.get(node, _counters(node))
    slots = [(names, name) for name in earlier if name in names]
    volatile = len(ev.heap.volatile)
    ev.loops.append(loop)
    try:
        for remaining in reversed(range(MAX_PASSES)):
            savepoint = take_savepoint(ev)
            ev.loop_starts[loop] = (ev.heap.clock, len(ev.guards))
            carried = [Carried(str(key), table.get(key, MISSING), loop) for table, key in slots]
            for (table, key), variable in zip(slots, carried, strict=True):
                ev.put(table, key, _at_start_of_pass(variable), table.where(key))
            starts = [table[key] for table, key in slots]
            try:
                _symbolic_pass(ev, node, loop)
                if not remaining or not _widen(ev, savepoint.moment, slots):
                    break
                roll_back(ev, savepoint)
            finally:
                ev.heap.release(savepoint.moment)
    finally:
        ev.loops.pop()
        del ev.heap.volatile[volatile:]
    ev.changed_by[node] = [key for table, key in slots if table is names]
    runs = Operation("runs", (loop.iterable,), loop.position)
    for (table, key), variable, start in zip(slots, carried, starts, strict=True):
        variable.next = last = table.get(key, MISSING)
        if last is start:
            last = variable.initial
        elif not loop.count:
            last = choose(runs, last, variable.initial, loop.position)
        ev.put(table, key, last, table.where(key))
        if last is MISSING:
            del table[key]
    if node.orelse:
        branch(
            ev,
            Operation("completes", (loop.iterable,), loop.position),
            lambda: ev.block(node.orelse),
            _nothing,
        )


def _symbolic_pass(ev: Evaluator, node: ast.For | ast.While, loop: Loop) -> None:
    if isinstance(node, ast.For):
        ev.assign(node.target, LoopItem(loop))
    else:
        loop.iterable = evaluate_test(ev, node.test)
    depth = len(ev.guards)
    try:
        join_paths(ev, *run_until(ev, ("break", "continue"), lambda: ev.block(node.body)))
    except PathEndedError:
        if loop.count or loop.iterable is True:
            raise
    del ev.guards[depth:]


def _widen(ev: Evaluator, before: Moment, slots: list[tuple[Table, Any]]) -> bool:
    """Add what the pass changed and the next may read. Says whether there was any."""
    count = len(slots) + len(ev.heap.volatile)
    listed = {(id(table), key) for table, key in slots}
    for container, held in before.held.values():
        ev.spend(len(held) // 8)
        if isinstance(container, Table):
            # A variable that is new cannot be read before it is set, but a new key can be looked for.
            keys = (
                held if isinstance(container, Variables) or container is ev.stored else {**held, **container}
            )
            slots += [
                (container, key)
                for key in keys
                if (id(container), key) not in listed
                and not same(held.get(key, MISSING), container.get(key, MISSING))
            ]
        elif not same(container, held) and not any(container is other for other in ev.heap.volatile):
            ev.heap.volatile.append(container)
    return len(slots) + len(ev.heap.volatile) > count


def _at_start_of_pass(variable: Carried) -> Any:
    if variable.initial is not MISSING and not may_be_missing(variable.initial):
        return variable
    earlier = Unknown("an earlier iteration of the loop set it", variable.position)
    return Choice(earlier, (variable, MISSING), variable.position)


def _nothing() -> None:
    return None


def _counters(node: ast.For | ast.While) -> list[str]:
    """The names that a body's own statements assign to, which saves a pass in most loops."""
    names, pending = [], list[ast.AST](node.body)
    while pending:
        statement = pending.pop()
        if isinstance(statement, ast.Name):
            names.append(statement.id)
        elif isinstance(statement, ast.AugAssign):
            pending += (
                [statement.target]
                if isinstance(statement.op, ast.Add) and isinstance(statement.value, ast.Constant)
                else []
            )
        elif isinstance(statement, ast.For | ast.While | ast.If | ast.With):
            pending += statement.body
    return list(dict.fromkeys(names))
