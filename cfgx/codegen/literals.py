"""Plain values as code."""

from __future__ import annotations

import json


def literal(value: object, *, as_given: bool = False) -> str:
    """Python's spelling of a plain value, as a person would type it.

    `as_given` is for a user's own file: floats keep every digit, and text keeps its non-ASCII characters.
    """
    if isinstance(value, str):
        return _quoted(value) if as_given else _quoted_ascii(value)
    if isinstance(value, float) and not as_given:
        return number(value)
    if isinstance(value, dict):
        pairs = (
            f"{literal(key, as_given=as_given)}: {literal(item, as_given=as_given)}"
            for key, item in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if not isinstance(value, list | tuple):
        return repr(value)
    items = ", ".join(literal(item, as_given=as_given) for item in value)
    if isinstance(value, list):
        return f"[{items}]"
    return f"({items},)" if len(value) == 1 else f"({items})"


def _quoted(text: str) -> str:
    inner = repr(text)[1:-1]
    return repr(text) if '"' in inner or "\\" in inner else f'"{inner}"'


def _quoted_ascii(text: str) -> str:
    return json.dumps(text) if text.isascii() else ascii(text)


def number(value: float) -> str:
    """A float without the noise of earlier arithmetic: 1.5e-4, not 0.00015000000000000001."""
    rounded = float(f"{value:.15g}")
    if not 0 < abs(rounded) < 1e-2:
        return repr(rounded)
    digits, exponent = f"{rounded:.14e}".split("e")
    return f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"


def whole(value: float) -> float:
    """`value` as an int where it is one."""
    return round(value) if abs(value - round(value)) < 1e-9 else value
