"""Loops: unrolled where they only compute, and read once where they train."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.expressions import Expressions
from cfgx.syntax.python.operators import choose
from cfgx.syntax.python.state import Checkpoint, Moment, Names, PathEndedError, may_be_missing
from cfgx.syntax.python.values import MISSING, Carried, Choice, Loop, LoopItem, Operation, same

MAX_PASSES = 4
MAX_ALWAYS_UNROLLED = 32
MAX_STEPS_UNROLLED = 15_000


class _NotUnrolledError(Exception):
    """The loop turns out to depend on something that is not known."""


class Loops(Expressions):
    def loop(self, node: ast.For | ast.While) -> None:
        iterable = self.value(node.iter) if isinstance(node, ast.For) else None
        items = self.elements(iterable)
        if (
            items is not None
            and len(items) <= MAX_ALWAYS_UNROLLED
            and not isinstance(iterable, range | Operation)
        ):
            self.join(*self.until(("break",), lambda: self._unroll(node, items, None)))
            return
        if items is not None or isinstance(node, ast.While):
            checkpoint = self.checkpoint()
            try:
                outcome = self.until(("break",), lambda: self._unroll(node, items, checkpoint))
                self._insist_on_pure(checkpoint)
                self.join(*outcome)
                return
            except _NotUnrolledError:
                self.roll_back(checkpoint)
            finally:
                self.release(checkpoint.moment)
        self._read_once(node, iterable)

    def _insist_on_pure(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is not None and len(self.calls) > checkpoint.calls:
            raise _NotUnrolledError

    def _unroll(
        self, node: ast.For | ast.While, items: Sequence[Any] | None, start: Checkpoint | None
    ) -> None:
        escapes = len(self.escapes)
        if isinstance(node, ast.For):
            for item in items or ():
                self.assign(node.target, item)
                self._pass(node)
                self._insist_on_pure(start)
                if start is not None and start.steps - self.steps > MAX_STEPS_UNROLLED:
                    raise _NotUnrolledError
        else:
            while (goes_on := self.truth(self.test(node.test))) is not False:
                if goes_on is None or len(self.escapes) != escapes:
                    raise _NotUnrolledError
                self._pass(node)
                self._insist_on_pure(start)
        self.block(node.orelse)

    def _pass(self, node: ast.For | ast.While) -> None:
        self.spend(2)
        self.join(*self.until(("continue",), lambda: self.block(node.body)))

    def _read_once(self, node: ast.For | ast.While, iterable: Any) -> None:
        """Read the body with everything that it changes symbolic; a first reading finds what that is."""
        loop = Loop(iterable, node, self.here(node), is_while=isinstance(node, ast.While))
        names = self.scope.names
        if not self.loops:
            self.changed_by.clear()
        # An inner loop is read again in each pass of the outer ones; what it changed last time saves passes.
        earlier = self.changed_by.get(node, _counters(node))
        slots = [(names, name) for name in earlier if name in names]
        volatile = len(self.volatile)
        self.loops.append(loop)
        try:
            for remaining in reversed(range(MAX_PASSES)):
                checkpoint = self.checkpoint()
                self.loop_starts[loop] = (self.clock, len(self.guards))
                carried = [Carried(str(key), table.get(key, MISSING), loop) for table, key in slots]
                for (table, key), variable in zip(slots, carried, strict=True):
                    self.put(table, key, _at_start_of_pass(variable), table.where(key))
                starts = [table[key] for table, key in slots]
                try:
                    self._symbolic_pass(node, loop)
                    if not remaining or not self._widen(checkpoint.moment, slots):
                        break
                    self.roll_back(checkpoint)
                finally:
                    self.release(checkpoint.moment)
        finally:
            self.loops.pop()
            del self.volatile[volatile:]
        self.changed_by[node] = [key for table, key in slots if table is names]
        runs = Operation("runs", (loop.iterable,), loop.position)
        for (table, key), variable, start in zip(slots, carried, starts, strict=True):
            variable.next = last = table.get(key, MISSING)
            if last is start:
                last = variable.initial
            elif not loop.count:
                last = choose(runs, last, variable.initial, loop.position)
            self.put(table, key, last, table.where(key))
            if last is MISSING:
                del table[key]
        if node.orelse:
            self.branch(
                Operation("completes", (loop.iterable,), loop.position),
                lambda: self.block(node.orelse),
                _nothing,
            )

    def _symbolic_pass(self, node: ast.For | ast.While, loop: Loop) -> None:
        if isinstance(node, ast.For):
            self.assign(node.target, LoopItem(loop))
        else:
            loop.iterable = self.test(node.test)
        depth = len(self.guards)
        try:
            self.join(*self.until(("break", "continue"), lambda: self.block(node.body)))
        except PathEndedError:
            if loop.count or loop.iterable is True:
                raise
        del self.guards[depth:]

    def _widen(self, before: Moment, slots: list[tuple[Table, Any]]) -> bool:
        """Add what the pass changed and the next may read. Says whether there was any."""
        count = len(slots) + len(self.volatile)
        listed = {(id(table), key) for table, key in slots}
        for container, held in before.held.values():
            self.spend(len(held) // 8)
            if isinstance(container, Table):
                # A variable that is new cannot be read before it is set, but a new key can be looked for.
                keys = (
                    held
                    if isinstance(container, Names) or container is self.stored
                    else {**held, **container}
                )
                slots += [
                    (container, key)
                    for key in keys
                    if (id(container), key) not in listed
                    and not same(held.get(key, MISSING), container.get(key, MISSING))
                ]
            elif not same(container, held) and not any(container is other for other in self.volatile):
                self.volatile.append(container)
        return len(slots) + len(self.volatile) > count


def _at_start_of_pass(variable: Carried) -> Any:
    if variable.initial is not MISSING and not may_be_missing(variable.initial):
        return variable
    earlier = Unknown("an earlier pass has set it", variable.position)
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
