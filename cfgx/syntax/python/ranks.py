"""A rank's number, which differs from one process to the next, and of which only the range is known."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.operators import COMPARISONS


@dataclass(frozen=True, slots=True)
class RankNumber(Unknown):
    """A whole number from 0 up to `count`; with `is_text`, as the environment spells it."""

    count: int = sys.maxsize
    is_text: bool = True


def as_number(rank: RankNumber) -> RankNumber:
    return replace(rank, is_text=False) if rank.is_text else rank


def compare_rank(op: str, left: Any, right: Any) -> bool | None:
    """The result of a comparison, where it is the same on every rank."""
    is_left = isinstance(left, RankNumber)
    rank, other = (left, right) if is_left else (right, left)
    if op in ("==", "is") and other is None:
        return False
    if rank.is_text:
        return False if op == "==" and isinstance(other, str | int) and not _is_digits(other) else None
    if not isinstance(other, int):
        return None
    if op == "==":
        return None if 0 <= other < rank.count else False
    if op not in ("<", "<=", ">", ">="):
        return None
    ends = {COMPARISONS[op](*((end, other) if is_left else (other, end))) for end in (0, rank.count - 1)}
    return ends.pop() if len(ends) == 1 else None


def _is_digits(value: str | int) -> bool:
    return isinstance(value, str) and value.isdigit()
