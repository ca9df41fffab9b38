"""Reading code on trial, and undoing it where it cannot be followed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.syntax.python.budget import MAX_STEPS_OF_ONE_IMPORTED_CALL
from cfgx.syntax.python.heap import Moment
from cfgx.syntax.python.operators import LimitError
from cfgx.syntax.python.values import MISSING

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


class Savepoint(NamedTuple):
    """A point that the reading can go back to, with the length that each of its logs had."""

    moment: Moment
    logs: list[tuple[list[Any], int]]
    calls: int
    steps: int


def take_savepoint(ev: Evaluator) -> Savepoint:
    logs: list[list[Any]] = [
        ev.calls,
        ev.stores,
        ev.guards,
        ev.escapes,
        *(t.exits for t in ev.targets),
    ]
    return Savepoint(ev.heap.mark(), [(log, len(log)) for log in logs], len(ev.calls), ev.budget.steps)


def roll_back(ev: Evaluator, savepoint: Savepoint) -> None:
    del ev.heap.moments[ev.heap.moments.index(savepoint.moment) + 1 :]
    ev.heap.restore(savepoint.moment)
    for log, length in savepoint.logs:
        del log[length:]


def attempt(ev: Evaluator, run: Callable[[], Any]) -> Any:
    """Gives MISSING, and undoes what was done, where the code cannot be read."""
    savepoint = take_savepoint(ev)
    try:
        return run()
    except (LimitError, RecursionError, CfgxError) as error:
        roll_back(ev, savepoint)
        ev.report("python-not-followed", "info", f"this code was not followed: {error}")
        return MISSING
    finally:
        ev.heap.release(savepoint.moment)


def contained(ev: Evaluator, run: Callable[[], Any]) -> Any:
    """Attempt imported code, on a budget of its own."""
    if ev.budget.in_import:
        return attempt(ev, run)
    steps, allowed = ev.budget.steps, min(ev.budget.imported_steps, MAX_STEPS_OF_ONE_IMPORTED_CALL)
    ev.budget.in_import, ev.budget.steps = True, allowed
    try:
        return attempt(ev, run)
    finally:
        ev.budget.imported_steps -= allowed - ev.budget.steps
        ev.budget.in_import, ev.budget.steps = False, steps
