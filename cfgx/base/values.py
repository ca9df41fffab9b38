"""What every syntax reads text into."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a user's file. Lines count from 1; line 0 stands for the whole file."""

    path: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


@dataclass(frozen=True, slots=True)
class Unknown:
    """A value that reading alone cannot settle.

    `inputs` are the names that would settle it as `--set NAME=VALUE`.
    """

    reason: str
    position: Position | None = None
    inputs: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        raise TypeError(f"an unknown value is neither true nor false: {self.reason}")


def first_unknown(values: Iterable[object]) -> Unknown | None:
    """The first unknown among `values`, with the inputs of all of them."""
    unknowns = [value for value in values if isinstance(value, Unknown)]
    if not unknowns:
        return None
    inputs = dict.fromkeys(name for unknown in unknowns for name in unknown.inputs)
    return Unknown(unknowns[0].reason, unknowns[0].position, tuple(inputs))


class Table(dict[Any, Any]):
    """A mapping that remembers where each key was written."""

    def __init__(self, position: Position | None = None) -> None:
        super().__init__()
        self.position = position
        self.positions: dict[Any, Position] = {}

    def put(self, key: Any, value: Any, position: Position | None) -> None:
        self[key] = value
        if position is not None:
            self.positions[key] = position

    def where(self, key: Any) -> Position | None:
        return self.positions.get(key, self.position)
