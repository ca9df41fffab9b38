"""The elements of lists, tuples and sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.heap import is_spliced
from cfgx.syntax.python.operators import check_length, conditions
from cfgx.syntax.python.values import Comprehension, Operation

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_UNROLLED = 2_000


def elements(ev: Evaluator, value: Any) -> list[Any] | None:
    """The elements of a collection, where they are known."""
    if isinstance(value, range):
        return None if value[MAX_UNROLLED:] else ev.heap.new(list(value))
    if isinstance(value, Operation) and value.op == "enumerate":
        inner, start = elements(ev, value.operands[0]), (*value.operands, 0)[1]
        return list(enumerate(inner, start)) if inner is not None and isinstance(start, int) else None
    if isinstance(value, str) or (isinstance(value, list | tuple | dict | set) and ev.heap.is_exact(value)):
        ev.spend(len(value) // 8)
        return sorted(value, key=repr) if isinstance(value, set) else list(value)
    return None


def spliced(ev: Evaluator, value: Any) -> list[Any]:
    """What `*value` adds to a list."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Comprehension):
        run = Comprehension(value.element, value.loops, value.conditions, value.position)
        run.spliced = True
        return [run]
    known = elements(ev, value)
    return [Operation("*", (value,), ev.here())] if known is None else known


def extend(ev: Evaluator, owner: list[Any], added: Sequence[Any]) -> None:
    loops = [loop for loop in ev.loops if ev.heap.born(owner) < ev.loop_starts[loop][0]]
    check_length(owner, len(owner) + len(added))
    ev.spend(len(added) // 8)
    ev.heap.touch(owner)
    if not loops:
        owner.extend(added)
        return
    tests = conditions(ev.guards[ev.loop_starts[loops[0]][1] :])
    for element in added:
        if is_spliced(element):
            run = Comprehension(
                element.element, [*loops, *element.loops], [*tests, *element.conditions], ev.here()
            )
        else:
            run = Comprehension(element, loops, tests, ev.here())
        run.spliced = True
        owner.append(run)


def blur(ev: Evaluator, owner: list[Any] | set[Any]) -> None:
    """A collection was changed in a way that cannot be followed."""
    ev.heap.touch(owner)
    owner.clear()
    run = Operation("*", (Unknown("the collection is changed when the code runs", ev.here()),), ev.here())
    if isinstance(owner, list):
        owner.append(run)
    else:
        owner.add(run)


def set_of(ev: Evaluator, items: list[Any]) -> Any:
    return (
        ev.heap.new(set(items)) if all(map(ev.heap.is_key, items)) else Operation("set", (items,), ev.here())
    )
