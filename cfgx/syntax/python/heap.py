"""The script's mutable containers, and what they held earlier.

Every change to a container goes through `touch`, so that a `Moment` can keep what the container held before.
Going back to a moment, and merging one with the present, is all that branches, early exits and loops need.
"""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.budget import ITEMS_PER_STEP, StepBudget
from cfgx.syntax.python.operators import MAX_ITEMS, SCALARS, LimitError, choose, weight
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Choice,
    Class,
    Comprehension,
    Function,
    Namespace,
    Operation,
    Symbol,
    Symbolic,
    is_starred,
)


class Moment:
    """What the containers that have changed since a point in time held then."""

    __slots__ = ("clock", "held")

    def __init__(self, clock: int) -> None:
        self.clock = clock
        self.held: dict[int, tuple[Any, Any]] = {}


class Heap:
    """Tracks the script's dicts, lists and sets, so that changes to them can be undone or merged."""

    def __init__(self, budget: StepBudget) -> None:
        self.budget = budget
        self.moments: list[Moment] = []
        self.clock = 0
        self.births: dict[int, tuple[int, Any]] = {}
        self.volatile: list[Any] = []  # lists that an enclosing symbolic loop changes

    def new(self, container: Any) -> Any:
        """Note that a container did not exist at any earlier moment."""
        if len(container) > MAX_ITEMS:
            raise LimitError(f"a collection has more than {MAX_ITEMS:,} items")
        self.budget.spend(len(container) // ITEMS_PER_STEP)
        if self.moments:
            self.births[id(container)] = (self.clock, container)
        return container

    def born(self, container: Any) -> int:
        return self.births.get(id(container), (0,))[0]

    def touch(self, container: Any) -> None:
        """Call before changing a container."""
        born, copy = self.born(container), None
        self.budget.steps -= len(self.moments) // 4
        for moment in self.moments:
            if born < moment.clock and id(container) not in moment.held:
                if copy is None:
                    self.budget.steps -= len(container) // ITEMS_PER_STEP
                    copy = shallow_copy(container)
                moment.held[id(container)] = (container, copy)

    def is_exact(self, container: Any) -> bool:
        """Whether it is known which keys, or how many elements, a container has."""
        self.budget.spend(len(container) // 8)
        if isinstance(container, dict):
            return SPREAD not in container and not any(map(may_be_missing, container.values()))
        return not any(container is other for other in self.volatile) and not any(map(is_run, container))

    def is_plain(self, value: Any) -> bool:
        """Whether Python itself can compute with a value: no part of it is symbolic or unknown."""
        if isinstance(value, Symbolic | Unknown):
            return False
        size = weight(value)
        if size is None:
            self.budget.spend(len(value) // 8 if isinstance(value, dict | list | tuple | set) else 0)
            return False
        self.budget.spend(size // 4)
        return not any(value is other for other in self.volatile)

    def is_key(self, key: Any) -> bool:
        if isinstance(key, Symbol | Class | Function | Namespace):
            return True
        return isinstance(key, (*SCALARS, tuple)) and self.is_plain(key) and _is_hashable(key)

    def mark(self) -> Moment:
        self.clock += 1
        self.moments.append(Moment(self.clock))
        return self.moments[-1]

    def release(self, moment: Moment) -> None:
        if moment in self.moments:
            self.moments.remove(moment)

    def restore(self, moment: Moment) -> None:
        for container, held in list(moment.held.values()):
            self.touch(container)
            self.budget.steps -= len(held) // ITEMS_PER_STEP
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(held)
            if isinstance(container, Table):
                container.positions = dict(held.positions)

    def merge(self, condition: Any, moment: Moment, position: Position) -> None:
        """Make the state that of `moment` where `condition` holds, and leave it as it is elsewhere."""
        for container, held in list(moment.held.values()):
            self.touch(container)
            self.budget.spend(len(held) // 8)
            if isinstance(container, Table):
                for key in {**held, **container}:
                    then, now = held.get(key, MISSING), container.get(key, MISSING)
                    if then is not now:
                        where = held.positions.get(key) or container.positions.get(key)
                        container.put(key, choose(condition, then, now, position), where)
            elif isinstance(container, set):
                if held != container:
                    container.add(Operation("*", (condition,), position))
            else:
                container[:] = _merged_list(condition, held, container, position)


def _merged_list(condition: Any, then: list[Any], now: list[Any], position: Position) -> list[Any]:
    if len(then) == len(now) and not any(map(is_run, [*then, *now])):
        return [choose(condition, a, b, position) for a, b in zip(then, now, strict=True)]
    shared = 0
    while shared < min(len(then), len(now)) and then[shared] is now[shared]:
        shared += 1
    return [
        *now[:shared],
        *(x if is_spliced(x) else choose(condition, x, MISSING, position) for x in then[shared:]),
        *(x if is_spliced(x) else choose(condition, MISSING, x, position) for x in now[shared:]),
    ]


def shallow_copy(container: Any) -> Any:
    if not isinstance(container, dict):
        return container.copy()
    table = Table(getattr(container, "position", None))
    table.update(container)
    table.positions.update(getattr(container, "positions", {}))
    return table


def may_be_missing(value: Any) -> bool:
    return isinstance(value, Choice) and value.may_be_missing


def is_spliced(value: Any) -> bool:
    return isinstance(value, Comprehension) and value.spliced


def is_run(value: Any) -> bool:
    """Whether an element of a list stands for any number of elements."""
    return isinstance(value, Symbolic) and (is_spliced(value) or is_starred(value) or may_be_missing(value))


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
