"""Testing and listing the values that a job states."""

from __future__ import annotations

from typing import Any, TypeGuard


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and abs(value) < 1e100


def listed(values: Any) -> str:
    """`a, b or c`."""
    *first, last = map(str, values)
    return f"{', '.join(first)} or {last}" if first else last
