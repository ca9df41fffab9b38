"""Taking a value apart, and making a plain one of it."""

from __future__ import annotations

from collections.abc import Iterator
from operator import is_
from typing import Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.values.forms import (
    MISSING,
    Attribute,
    Call,
    Choice,
    Function,
    Namespace,
    Parameter,
    Symbolic,
)
from cfgx.syntax.python.values.rendering import in_words

MAX_DEPTH = 40
MAX_SIZE = 200_000
_OVERGROWN = Unknown("the value contains itself, or is too large or too deeply nested")


def walk(value: Any) -> Iterator[Any]:
    """The value and everything that it is made of, each object once, outermost first."""
    seen: set[int] = set()
    pending = [value]
    while pending:
        current = pending.pop()
        if isinstance(current, Symbolic | dict | list | tuple | set):
            if id(current) in seen:
                continue
            seen.add(id(current))
            parts = current.parts() if isinstance(current, Symbolic) else current
            pending.extend(reversed(list(parts.values() if isinstance(parts, dict) else parts)))
        yield current


def alternatives(value: Any) -> list[Any]:
    """What a value may be: the leaves of a `Choice`, else the value alone."""
    if not isinstance(value, Choice):
        return [] if value is MISSING else [value]
    leaves, seen = [], set()
    pending: list[Any] = [value]
    while pending:
        current = pending.pop()
        if id(current) in seen or current is MISSING:
            continue
        seen.add(id(current))
        if isinstance(current, Choice):
            pending.extend(reversed(current.alternatives))
        else:
            leaves.append(current)
    return leaves


def settle(value: Any) -> Any:
    """A plain value, in which everything symbolic has become an Unknown. Containers are copied."""
    return _rebuilt(value, plain=True)


def bounded(value: Any) -> Any:
    """The value with an Unknown for each part that is too large to print or compare.

    Forty lines of `a = [a, a]` take no room, and stand for more items than any memory holds.
    """
    return _rebuilt(value, plain=False) if isinstance(value, dict | list | tuple) else value


def _rebuilt(value: Any, *, plain: bool) -> Any:
    done: dict[int, tuple[Any, int, int]] = {}

    def visit(current: Any, depth: int) -> tuple[Any, int, int]:
        """The result, its size with shared parts written out, and its height."""
        if plain and isinstance(current, Symbolic):
            return unknown_from(_reason(current), current, current.position), 1, 0
        if not isinstance(current, dict | list | tuple):
            return current, 1 + len(current) // 64 if isinstance(current, str | bytes | set) else 1, 0
        if id(current) in done:
            return done[id(current)]
        done[id(current)] = _OVERGROWN, 1, 0
        if depth > MAX_DEPTH:
            return done[id(current)]
        old = current.values() if isinstance(current, dict) else current
        visited = [visit(item, depth + 1) for item in old]
        size, height = 1 + sum(each[1] for each in visited), 1 + max((each[2] for each in visited), default=0)
        # A value that was cut off at the limit of depth must still pass here.
        if size <= MAX_SIZE and height <= MAX_DEPTH + 1:
            new = [each[0] for each in visited]
            is_kept = not plain and all(map(is_, old, new))
            done[id(current)] = current if is_kept else _with_items(current, new), size, height
        return done[id(current)]

    return visit(value, 0)[0]


def _with_items(container: Any, items: list[Any]) -> Any:
    if not isinstance(container, dict):
        return type(container)(items)
    table = Table(getattr(container, "position", None))
    table.positions.update(getattr(container, "positions", {}))
    table.update(zip(container, items, strict=True))
    return table


def _reason(value: Symbolic) -> str:
    if isinstance(value, Choice):
        return f"it depends on whether {in_words(value.condition, 'a long condition holds')}"
    if isinstance(value, Parameter):
        return f"`{value.name}` is supplied by the caller"
    return f"{in_words(value, 'its value')} is known only when the code runs"


def unknown_from(reason: str, value: Any, position: Position | None) -> Unknown:
    names = (name for part in walk(value) if isinstance(part, Unknown) for name in part.inputs)
    # A call's result stays unknown whatever its arguments are set to.
    opaque = isinstance(value, Call | Attribute | Function | Namespace)
    return Unknown(reason, position, () if opaque else tuple(dict.fromkeys(names)))
