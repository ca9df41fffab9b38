"""The limits past which a script is refused, so that reading always ends soon."""

from __future__ import annotations

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

MAX_NESTING = 48
MAX_FILE_DEPTH = 10
MAX_LOOP_STEPS = 2_000
MAX_STEPS = 50_000
MAX_TEXT = 1_000_000
MAX_WORDS = 10_000
MAX_ARITHMETIC = 2_000


class ShellBudget:
    """Counts the work done. As a context manager, it counts one level of nesting."""

    __slots__ = ("depth", "position", "steps")

    def __init__(self, position: Position) -> None:
        self.position = position
        self.depth = 0
        self.steps = 0

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise self.exceeded("reading the script takes", MAX_STEPS, "steps")

    def check_size(self, characters: int) -> None:
        if characters > MAX_TEXT:
            raise self.exceeded("this expands to", MAX_TEXT, "characters")

    def check_count(self, words: int) -> None:
        if words > MAX_WORDS:
            raise self.exceeded("this expands to", MAX_WORDS, "words")

    def exceeded(self, subject: str, limit: int, unit: str) -> CfgxError:
        return CfgxError(
            "shell-limit",
            f"{subject} more than the limit of {limit:,} {unit}",
            self.position,
            "Look for an endless loop or recursion here. In a sweep, pick one run with --set NAME=VALUE.",
        )

    def __enter__(self) -> None:
        if self.depth >= MAX_NESTING:
            raise self.exceeded("this is nested", MAX_NESTING, "levels deep")
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
