"""Values as each syntax writes them."""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Mapping
from typing import Any

from cfgx.editing.spans import Syntax

NUMBER = re.compile(r"(?<![\w.$])(?<!\$\{)\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?(?![\w.])")
_TRUTH = {"true": True, "false": False}


def number(value: Any) -> int | float | None:
    """The number that a value is, or spells."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    for kind in (int, float) if isinstance(value, str) else (type(value),):
        try:
            found: int | float = kind(value)
            return found if math.isfinite(found) else None
        except (ValueError, OverflowError):
            continue
    return None


def same(left: Any, right: Any) -> bool:
    """Equal, where a command line's `"4"` and `"True"` count as 4 and true."""
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    a, b = number(left), number(right)
    if a is not None and b is not None:
        return a == b or (float in (type(a), type(b)) and math.isclose(a, b, rel_tol=1e-12))
    left, right = (_TRUTH.get(s.lower(), s) if isinstance(s, str) else s for s in (left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def spell(value: Any, syntax: Syntax, like: str = "") -> str:
    """`like` is the text that the value replaces, whose habits are kept."""
    if isinstance(value, bool):
        capital = syntax == "python" or (syntax != "json" and like.strip("\"'")[:1].isupper())
        return str(value) if capital else str(value).lower()
    if isinstance(value, int | float):
        return _spell_number(value, syntax, like)
    if isinstance(value, list | tuple):
        items = [spell(item, syntax) for item in value]
        if syntax == "python" and isinstance(value, tuple) and len(items) > 1:
            return f"({', '.join(items)})"
        return " ".join(items) if syntax == "shell" else f"[{', '.join(items)}]"
    if isinstance(value, Mapping) and syntax != "shell":
        pairs = (f"{spell(key, syntax, like)}: {spell(item, syntax, like)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if value is None:
        return "None" if syntax in ("python", "shell") else "null"
    text = value if isinstance(value, str) else json.dumps(value)
    if syntax == "shell":
        return shlex.quote(text)
    if (
        syntax == "yaml"
        and re.fullmatch(r"[A-Za-z_/-][\w./-]{3,}|cpu|sgd", text)
        and like[:1] not in ('"', "'")
    ):
        return json.dumps(text) if text.lower() in ("true", "false", "null") else text
    return repr(text) if syntax == "python" and like[:1] == "'" else json.dumps(text, ensure_ascii=False)


def _spell_number(value: int | float, syntax: Syntax, like: str) -> str:
    if isinstance(value, int):
        return f"{value:_}" if re.fullmatch(r"\d+(_\d{3})+", like) else str(value)
    value = float(f"{value:.15g}")
    if not math.isfinite(value) or ("e" not in repr(value) and not re.fullmatch(r"[\d.]+[eE][-+]?\d+", like)):
        return repr(value)
    digits, exponent = f"{value:.14e}".split("e")
    digits = digits.rstrip("0").rstrip(".")
    if syntax == "yaml":  # YAML 1.1 reads 1e-4 as text.
        return f"{digits if '.' in digits else f'{digits}.0'}e{int(exponent):+}"
    return f"{digits}e{int(exponent)}"
