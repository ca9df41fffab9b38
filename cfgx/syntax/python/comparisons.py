"""Comparisons of any values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.attributes import call_special, has_method
from cfgx.syntax.python.branches import each, narrow, python_fault, truth
from cfgx.syntax.python.heap import may_be_missing, shallow_copy
from cfgx.syntax.python.operators import COMPARISONS, PYTHON_ERRORS, SCALARS, equal, is_small_choice
from cfgx.syntax.python.ranks import RankNumber, compare_rank
from cfgx.syntax.python.stores import ENVIRON, environment_variable
from cfgx.syntax.python.values import MISSING, SPREAD, Choice, Namespace, Operation, Symbol, Symbolic

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_OPPOSITES = {"!=": "==", "not in": "in", "is not": "is"}


def compare(ev: Evaluator, op: str, left: Any, right: Any) -> Any:
    decided = _decide(ev, _OPPOSITES.get(op, op), left, right)
    if isinstance(decided, bool):
        return decided != (op in _OPPOSITES)
    if decided is not None:
        return decided
    if isinstance(left, Choice) and (is_small_choice(left) or right is None) and left.leaves <= 16:
        return _as_test(each(ev, left, lambda side: compare(ev, op, side, right)))
    if is_small_choice(right):
        return _as_test(each(ev, right, lambda side: compare(ev, op, left, side)))
    # The test must not change with a container that changes later.
    sides = [ev.heap.new(shallow_copy(x)) if isinstance(x, dict | list | set) else x for x in (left, right)]
    return Operation(op, sides, ev.here())


def _as_test(value: Any) -> Any:
    if isinstance(value, Choice) and all(isinstance(side, bool) for side in value.alternatives):
        test = Operation("not", (value.condition,), value.position)
        return Operation("not", (test,), value.position) if value.alternatives[0] else test
    return value


def _decide(ev: Evaluator, op: str, left: Any, right: Any) -> Any:
    if op == "in":
        return _contains(ev, right, left)
    if isinstance(left, RankNumber) or isinstance(right, RankNumber):
        return compare_rank(op, left, right)
    if op != "is":
        for side, other in ((left, right), (right, left)):
            if op == "==" and has_method(ev, side, "__eq__"):
                return truth(ev, call_special(ev, side, "__eq__", other))
        left, right = map(_enum_value, (left, right))
    if op == "is" and not isinstance(left, Symbolic | Unknown) and not isinstance(right, Symbolic | Unknown):
        return left is right or (type(left) is type(right) and isinstance(left, SCALARS) and left == right)
    if op != "is" and ev.heap.is_plain(left) and ev.heap.is_plain(right):
        try:
            return bool(COMPARISONS[op](left, right))
        except PYTHON_ERRORS as error:
            return python_fault(ev, error)
    if op not in ("==", "is"):
        return None
    return False if right is None and id(left) in ev.never_none else equal(left, right)


def _enum_value(value: Any) -> Any:
    """A member of an enum that also extends `str` or `int` compares as its value."""
    if isinstance(value, Namespace) and value.kind == "Enum" and value.cls is not None:
        bases = {base.name for base in value.cls.bases if isinstance(base, Symbol)}
        if bases & {"str", "int", "float", "enum.StrEnum", "enum.IntEnum"}:
            return value.attributes["value"]
    return value


def _contains(ev: Evaluator, container: Any, item: Any) -> Any:
    if container == ENVIRON and isinstance(item, str):
        found = environment_variable(ev, item, MISSING)
        is_open = (
            found is MISSING
            or may_be_missing(found)
            or (isinstance(found, Unknown) and found is not ev.inputs.environment.get(item))
        )
        return Unknown(f"${item} may or may not be set", ev.here(), (item,)) if is_open else True
    if isinstance(container, Namespace) and container.cls is None:
        declared = isinstance(item, str) and item in container.attributes
        container = container.attributes if declared or not container.open else None
    if isinstance(container, dict) and ev.heap.is_key(item):
        found = narrow(ev, container.get(item, MISSING))
        if may_be_missing(found) or (found is MISSING and SPREAD in container):
            return None
        return found is not MISSING
    if isinstance(container, list | tuple | set):
        ev.spend(len(container))
        answers = [_decide(ev, "==", item, element) for element in container]
        if any(answer is True for answer in answers):
            return True
        return False if all(a is False for a in answers) and ev.heap.is_exact(container) else None
    if (isinstance(container, str) and isinstance(item, str)) or (
        isinstance(container, range) and isinstance(item, int)
    ):
        return ev.heap.is_plain(container) and item in container
    return None
