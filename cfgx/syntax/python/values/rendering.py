"""Values as text, for messages."""

from __future__ import annotations

from itertools import islice
from typing import Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.values.forms import (
    Attribute,
    Call,
    Carried,
    Choice,
    Class,
    Comprehension,
    Function,
    Item,
    LoopItem,
    Namespace,
    Operation,
    Parameter,
    Symbol,
    Symbolic,
)

MAX_SHOWN_DEPTH = 6
MAX_SHOWN_LENGTH = 160
MOST_GAPS = 2


def render(value: Any) -> str:
    """The value as short Python-like text."""
    text = _render(value, 0)
    return text if len(text) <= MAX_SHOWN_LENGTH else text[: MAX_SHOWN_LENGTH - 3] + "..."


def in_words(value: Any, otherwise: str) -> str:
    """The value in backquotes, for a message; `otherwise` where too much is left out for it to be read."""
    text = render(value)
    return otherwise if len(text) >= MAX_SHOWN_LENGTH or text.count("...") > MOST_GAPS else f"`{text}`"


def _render(value: Any, depth: int) -> str:
    if isinstance(value, Symbol | Parameter | Carried | Function | Class):
        return value.name
    if isinstance(value, Unknown):
        return f"<{', '.join(value.inputs) or 'unknown'}>"
    if not isinstance(value, Symbolic | dict | list | tuple | set):
        return repr(value)
    if depth >= MAX_SHOWN_DEPTH:
        return "..."

    def show(part: Any) -> str:
        return _render(part, depth + 1)

    def listed(parts: Any, keywords: Any = ()) -> str:
        texts: list[str] = []
        for label, part in (*(("", part) for part in parts), *keywords):
            if sum(map(len, texts)) > MAX_SHOWN_LENGTH >> depth:
                return ", ".join([*texts, "..."])
            texts.append(label + show(part))
        return ", ".join(texts)

    def operand(part: Any) -> str:
        return f"({show(part)})" if isinstance(part, Operation | Choice) and _is_infix(part) else show(part)

    match value:
        case Attribute():
            return f"{operand(value.owner)}.{value.name}"
        case Item():
            return f"{operand(value.owner)}[{show(value.key)}]"
        case Operation() if _is_infix(value):
            return f" {value.op} ".join(map(operand, value.operands[:4]))
        case Operation() if value.op in _PREFIXES:
            return _PREFIXES[value.op] + operand(value.operands[0])
        case Operation():
            return f"{value.op}({listed(value.operands)})"
        case Call():
            return (
                f"{show(value.callee)}({listed(value.args, [(f'{k}=', v) for k, v in value.kwargs.items()])})"
            )
        case LoopItem():
            return f"<each of {show(value.loop.iterable)}>"
        case Comprehension():
            return f"[{show(value.element)} for ...{''.join(f' if {show(c)}' for c in value.conditions)}]"
        case Choice():
            yes, no = value.alternatives
            return f"{operand(yes)} if {show(value.condition)} else {show(no)}"
        case Namespace():
            return f"{value.kind}(...)"
        case dict():
            return "{" + listed((), [(f"{show(key)}: ", item) for key, item in value.items()]) + "}"
        case tuple():
            return f"({listed(value)},)" if len(value) == 1 else f"({listed(value)})"
        case set():
            return "{" + ", ".join(sorted(map(show, islice(value, 20)))) + "}"
    return f"[{listed(value)}]"


_PREFIXES = {"not": "not ", "neg": "-", "pos": "+", "~": "~", "*": "*", "**": "**"}
_WORDS = frozenset({"and", "or", "in", "not in", "is", "is not"})


def _is_infix(value: Operation | Choice) -> bool:
    if isinstance(value, Choice):
        return True
    return len(value.operands) > 1 and (value.op in _WORDS or not value.op[0].isalpha())
