"""The evaluator's memory, and how it follows both sides of a test that it cannot decide.

Every change to a container goes through `touch`, so that a `Moment` can keep what the container held before.
Going back to a moment, and merging one with the present, is all that branches, early exits and loops need.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.findings import Finding, Severity
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.operators import (
    MAX_ITEMS,
    LimitError,
    choose,
)
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Call,
    Choice,
    Comprehension,
    Function,
    Guard,
    Loop,
    Operation,
    Store,
    Symbolic,
    is_starred,
)

MAX_STEPS = 100_000
MAX_IMPORTED_STEPS = 150_000
MAX_STEPS_OF_ONE_IMPORTED_CALL = 50_000
ITEMS_PER_STEP = 32


class Inputs(NamedTuple):
    argv: Sequence[str | Unknown] | None
    given: Mapping[str, str]
    environment: Mapping[str, str | Unknown]
    known: Mapping[str, Any]


class Names(Table):
    """The variables of a scope."""


class Scope:
    """The names of a module, a class body or one call."""

    __slots__ = ("function", "module", "names", "outer", "package", "parent", "path", "stars")

    def __init__(self, path: str, parent: Scope | None = None) -> None:
        self.path, self.parent = path, parent
        self.names: Table = Names(Position(path))
        self.module: Scope = parent.module if parent else self
        self.function: Function | None = None
        self.outer: dict[str, Scope] = {}  # names declared global or nonlocal
        self.stars: list[str] = []  # libraries imported with *
        self.package = ""

    def lookup(self, name: str) -> Any:
        scope: Scope | None = self.outer.get(name, self)
        while scope is not None and name not in scope.names:
            scope = scope.parent
        return MISSING if scope is None else scope.names[name]


class Moment:
    """What the containers that have changed since a point in time held then."""

    __slots__ = ("clock", "held")

    def __init__(self, clock: int) -> None:
        self.clock = clock
        self.held: dict[int, tuple[Any, Any]] = {}


class Exit(NamedTuple):
    guards: tuple[Guard, ...]
    value: Any
    moment: Moment


class Target:
    """Where a `return`, `break`, `continue` or caught exception lands."""

    __slots__ = ("depth", "exits", "kinds")

    def __init__(self, kinds: Sequence[str], depth: int) -> None:
        self.kinds, self.depth = kinds, depth
        self.exits: list[Exit] = []


class Checkpoint(NamedTuple):
    moment: Moment
    logs: list[tuple[list[Any], int]]
    calls: int
    steps: int


class PathEndedError(Exception):
    """This path has returned, raised or otherwise left."""


class State(ABC):
    def __init__(self, source: Source, files: Files, inputs: Inputs) -> None:
        self.files, self.inputs = files, inputs
        self.entry = self.scope = Scope(source.path)
        self.line = 0
        self.calls: list[Call] = []
        self.stores: list[Store] = []
        self.findings: list[Finding] = []
        self.used: set[str] = set()
        self.claimed: set[str] = set()  # given names that are arguments or environment variables
        self.paths: list[str] = []
        self.guards: list[Guard] = []
        self.loops: list[Loop] = []
        self.contexts: list[Any] = []
        self.targets: list[Target] = []
        self.moments: list[Moment] = []
        self.loop_starts: dict[Loop, tuple[int, int]] = {}  # the clock, and the number of guards
        self.changed_by: dict[ast.AST, list[str]] = {}  # the variables that each inner loop changed
        self.volatile: list[Any] = []  # lists that an enclosing symbolic loop changes
        self.stored = Table()  # what was assigned to attributes and items of symbolic values
        self.never_none: dict[int, Unknown] = {}
        self.escapes: list[tuple[Target, tuple[Guard, ...]]] = []  # exits that have not landed yet
        self.clock = 0
        self.births: dict[int, tuple[int, Any]] = {}
        self.steps = MAX_STEPS

    @abstractmethod
    def value(self, node: ast.expr) -> Any: ...

    @abstractmethod
    def block(self, body: Sequence[ast.stmt]) -> None: ...

    @abstractmethod
    def invoke(self, callee: Any, args: Sequence[Any], kwargs: Table, node: ast.AST | None = None) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    def here(self, node: ast.AST | None = None) -> Position:
        return Position(self.scope.path, getattr(node, "lineno", self.line))

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise LimitError("reading the code takes more steps than the limit allows")

    def report(self, code: str, severity: Severity, message: str, hint: str = "") -> None:
        finding = Finding(code, severity, message, self.here(), hint)
        if finding not in self.findings[-50:]:
            self.findings.append(finding)

    def claim(self, name: str) -> None:
        self.used.add(name)
        self.claimed.add(name)

    # Containers

    def new(self, container: Any) -> Any:
        """Note that a container did not exist at any earlier moment."""
        if len(container) > MAX_ITEMS:
            raise LimitError(f"a collection has more than {MAX_ITEMS:,} items")
        self.spend(len(container) // ITEMS_PER_STEP)
        if self.moments:
            self.births[id(container)] = (self.clock, container)
        return container

    def born(self, container: Any) -> int:
        return self.births.get(id(container), (0,))[0]

    def table(self, node: ast.AST | None = None) -> Table:
        table: Table = self.new(Table(self.here(node)))
        return table

    def touch(self, container: Any) -> None:
        """Call before changing a container."""
        born, copy = self.born(container), None
        self.steps -= len(self.moments) // 4
        for moment in self.moments:
            if born < moment.clock and id(container) not in moment.held:
                if copy is None:
                    self.steps -= len(container) // ITEMS_PER_STEP
                    copy = shallow_copy(container)
                moment.held[id(container)] = (container, copy)

    def put(self, table: Table, key: Any, value: Any, position: Position | None = None) -> None:
        self.touch(table)
        table.put(key, value, position or self.here())

    def is_exact(self, container: Any) -> bool:
        """Whether it is known which keys, or how many elements, a container has."""
        self.spend(len(container) // 8)
        if isinstance(container, dict):
            return SPREAD not in container and not any(map(may_be_missing, container.values()))
        return not any(container is other for other in self.volatile) and not any(map(is_run, container))

    # Moments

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
            self.steps -= len(held) // ITEMS_PER_STEP
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(held)
            if isinstance(container, Table):
                container.positions = dict(held.positions)

    def merge(self, condition: Any, moment: Moment) -> None:
        """Make the state that of `moment` where `condition` holds, and leave it as it is elsewhere."""
        for container, held in list(moment.held.values()):
            self.touch(container)
            self.spend(len(held) // 8)
            if isinstance(container, Table):
                for key in {**held, **container}:
                    then, now = held.get(key, MISSING), container.get(key, MISSING)
                    if then is not now:
                        where = held.positions.get(key) or container.positions.get(key)
                        container.put(key, choose(condition, then, now, self.here()), where)
            elif isinstance(container, set):
                if held != container:
                    container.add(Operation("*", (condition,), self.here()))
            else:
                container[:] = self._merged_list(condition, held, container)

    def _merged_list(self, condition: Any, then: list[Any], now: list[Any]) -> list[Any]:
        if len(then) == len(now) and not any(map(is_run, [*then, *now])):
            return [choose(condition, a, b, self.here()) for a, b in zip(then, now, strict=True)]
        shared = 0
        while shared < min(len(then), len(now)) and then[shared] is now[shared]:
            shared += 1
        return [
            *now[:shared],
            *(x if is_spliced(x) else choose(condition, x, MISSING, self.here()) for x in then[shared:]),
            *(x if is_spliced(x) else choose(condition, MISSING, x, self.here()) for x in now[shared:]),
        ]

    def checkpoint(self) -> Checkpoint:
        logs: list[list[Any]] = [
            self.calls,
            self.stores,
            self.guards,
            self.escapes,
            *(t.exits for t in self.targets),
        ]
        return Checkpoint(self.mark(), [(log, len(log)) for log in logs], len(self.calls), self.steps)

    def roll_back(self, checkpoint: Checkpoint) -> None:
        del self.moments[self.moments.index(checkpoint.moment) + 1 :]
        self.restore(checkpoint.moment)
        for log, length in checkpoint.logs:
            del log[length:]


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
