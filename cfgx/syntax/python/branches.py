"""Tests that cannot be decided, and paths that leave early."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.syntax.python.heap import Moment, may_be_missing
from cfgx.syntax.python.operators import both, choose, guard, is_small_choice, negate, plain_truth
from cfgx.syntax.python.ranks import RankNumber
from cfgx.syntax.python.values import MISSING, Choice, Guard, Operation, alternatives, same

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


class PathEndedError(Exception):
    """This path has returned, raised or otherwise left."""


class Exit(NamedTuple):
    """A path that left early: the tests that led there, its value, and the containers as it left them."""

    guards: tuple[Guard, ...]
    value: Any
    moment: Moment


class ExitTarget:
    """Where a `return`, `break`, `continue` or caught exception lands."""

    __slots__ = ("depth", "exits", "kinds")

    def __init__(self, kinds: Sequence[str], depth: int) -> None:
        self.kinds, self.depth = kinds, depth
        self.exits: list[Exit] = []


def truth(ev: Evaluator, value: Any) -> bool | None:
    """Whether a value is true, given the branches that lead here; None where that cannot be told."""
    if isinstance(value, list | dict | set) and value and not ev.heap.is_exact(value):
        return None
    if isinstance(value, list) and any(value is other for other in ev.heap.volatile):
        return None
    if isinstance(value, RankNumber) and value.is_text:
        return True
    decided = plain_truth(value)
    if decided is not None:
        return decided
    test, wanted = guard(value, True)
    ev.spend(len(ev.guards) // 2)
    for known in ev.guards:
        if same(known.test, test):
            return known.taken == wanted
    if isinstance(value, Choice):
        truths = {plain_truth(leaf) for leaf in alternatives(value)}
        return truths.pop() if len(truths) == 1 else None
    return None


def evaluate_test(ev: Evaluator, node: ast.expr) -> Any:
    """An expression of which only the truth matters: `x and False` is false whatever `x` is."""
    return _simplified(ev, ev.value(node))


def _simplified(ev: Evaluator, value: Any) -> Any:
    if isinstance(value, Operation) and value.op in ("and", "or"):
        last = truth(ev, value.operands[-1])
        if last is (value.op == "or"):
            return last
        if last is not None:
            rest = value.operands[:-1]
            return rest[0] if len(rest) == 1 else Operation(value.op, rest, value.position)
    return value


def narrow(ev: Evaluator, value: Any) -> Any:
    """Drop the sides of a Choice that the branches leading here rule out."""
    while isinstance(value, Choice) and ev.guards:
        decided = truth(ev, value.condition)
        if decided is None:
            break
        value = value.alternatives[not decided]
    return value


def present(ev: Evaluator, value: Any) -> Any:
    """The value of a name that is read: where it was never set, the program would have stopped."""
    value = narrow(ev, value)
    return otherwise(ev, value, None, drop=True) if may_be_missing(value) else value


def otherwise(ev: Evaluator, value: Any, default: Any, *, drop: bool = False) -> Any:
    """The value, with `default` wherever it is missing."""
    if value is MISSING:
        return default
    if not may_be_missing(value):
        return value
    ev.spend(4)
    sides = [otherwise(ev, x, default, drop=drop) for x in value.alternatives if not drop or x is not MISSING]
    return choose(value.condition, sides[0], sides[-1], value.position)


def branch(ev: Evaluator, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """Take the side that `test` picks, or both sides and merge what they do."""
    decided = truth(ev, test)
    if decided is not None:
        return yes() if decided else no()
    ev.spend(8)
    line, escapes = ev.line, len(ev.escapes)
    start = ev.heap.mark()
    first, first_guards = _side(ev, guard(test, True), yes)
    after_first = ev.heap.mark()
    ev.heap.restore(start)
    ev.heap.release(start)
    second, second_guards = _side(ev, guard(test, False), no)
    ev.heap.release(after_first)
    ev.line = line
    if first_guards is None and second_guards is None:
        raise PathEndedError
    if first_guards is None or second_guards is None:
        survivor = first_guards is not None
        if survivor:
            ev.heap.restore(after_first)
        if len(ev.escapes) != escapes:  # a side that only raises leaves no condition behind
            ev.guards += [guard(test, survivor), *(first_guards or second_guards or ())]
        return first if survivor else second
    ev.heap.merge(test, after_first, ev.here())
    for side, left in ((test, first_guards), (negate(test), second_guards)):
        if left:
            ev.guards.append(Guard(Operation("and", (side, negate(both(left))), ev.here()), False))
    return choose(test, first, second, ev.here())


def _side(ev: Evaluator, entered: Guard, run: Callable[[], Any]) -> tuple[Any, list[Guard] | None]:
    depth = len(ev.guards)
    ev.guards.append(entered)
    try:
        return run(), ev.guards[depth + 1 :]
    except PathEndedError:
        return None, None
    finally:
        del ev.guards[depth:]


def each(ev: Evaluator, choice: Choice, action: Callable[[Any], Any]) -> Any:
    yes, no = choice.alternatives
    return branch(ev, choice.condition, lambda: action(yes), lambda: action(no))


def each_of(ev: Evaluator, values: Sequence[Any], action: Callable[[Sequence[Any]], Any]) -> Any:
    """Act on each side of the first Choice among `values`."""
    at = next(at for at, value in enumerate(values) if is_small_choice(value))
    return each(ev, values[at], lambda side: action((*values[:at], side, *values[at + 1 :])))


# Exits


def leave(ev: Evaluator, kinds: Sequence[str], value: Any = None) -> None:
    """End this path at the nearest target of one of `kinds`. Returns only where there is none."""
    for target in reversed(ev.targets):
        if any(kind in target.kinds for kind in kinds):
            target.exits.append(Exit(tuple(ev.guards[target.depth :]), value, ev.heap.mark()))
            ev.escapes.append((target, tuple(ev.guards)))
            raise PathEndedError


def run_until(ev: Evaluator, kinds: Sequence[str], run: Callable[[], Any]) -> tuple[bool, Any, list[Exit]]:
    """Run, catching exits of `kinds`: whether the end was reached, the result, and the exits."""
    target = ExitTarget(kinds, len(ev.guards))
    ev.targets.append(target)
    start = len(ev.escapes)
    try:
        return True, run(), target.exits
    except PathEndedError:
        return False, None, target.exits
    finally:
        ev.targets.pop()
        passing = [escape for escape in ev.escapes[start:] if escape[0] is not target]
        ev.escapes[start:] = passing
        conditions = [guards[target.depth :] for _, guards in passing]
        ev.guards[target.depth :] = [guard(both(guards), False) for guards in conditions if guards]


def join_paths(ev: Evaluator, reached_end: bool, result: Any, exits: list[Exit]) -> Any:
    """Continue from all the paths that arrive at one place."""
    if not reached_end:
        if not exits:
            raise PathEndedError
        last = exits.pop()
        ev.heap.release(last.moment)
        ev.heap.restore(last.moment)
        result = last.value
    for earlier in reversed(exits):
        condition = both(earlier.guards) if earlier.guards else Unknown("a loop ends early", ev.here())
        ev.heap.release(earlier.moment)
        ev.heap.merge(condition, earlier.moment, ev.here())
        result = choose(condition, earlier.value, result, ev.here())
    return result


def fault(ev: Evaluator, kind: str, reason: str, inputs: tuple[str, ...] = ()) -> Unknown:
    """Python would raise here. A handler takes over if there is one; else only this value is lost."""
    leave(ev, exception_kinds(kind), kind)
    return Unknown(reason, ev.here(), inputs)


def python_fault(ev: Evaluator, error: Exception) -> Unknown:
    return fault(ev, type(error).__name__, f"Python raises {type(error).__name__} here: {error}"[:200])


def stop(ev: Evaluator, kind: str, message: str) -> None:
    """The code raises. Where it always does, say so and read on: a flag may be missing only here."""
    leave(ev, exception_kinds(kind), kind)
    if ev.guards:
        raise PathEndedError
    ev.report(
        "python-stops",
        "info",
        f"with the arguments that are known, the script stops here: {message}",
        "Give its launch script, or its arguments as --set NAME=VALUE.",
    )


def exception_kinds(kind: str) -> tuple[str, ...]:
    """The names under which a handler catches an exception."""
    builtin = getattr(builtins, kind, Exception)
    return (kind, *(base.__name__ for base in getattr(builtin, "__mro__", ())))
