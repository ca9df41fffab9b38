"""Strings. A method that can make a huge one is checked before Python applies it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.python.library.model import (
    NOT_HANDLED,
    FunctionModels,
    LibraryCall,
    MethodModels,
    natively,
    public_methods,
)
from cfgx.syntax.python.operators import check_length, check_widths
from cfgx.syntax.python.sequences import elements
from cfgx.syntax.python.values import Operation

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def _format_value(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [_, str(specification)]:
            check_widths(specification)
            return natively(ev, call.name, format, call.args, call.kwargs)
    return NOT_HANDLED


def _apply(ev: Evaluator, call: LibraryCall) -> Any:
    ev.spend(len(call.owner) // 256)
    return natively(ev, call.name, getattr(str, call.name), (call.owner, *call.args), call.kwargs)


def _not_applied(ev: Evaluator, call: LibraryCall) -> Operation:
    ev.spend(len(call.owner) // 256)
    return Operation(call.name, (call.owner, *call.args), ev.here())


def _format(ev: Evaluator, call: LibraryCall) -> Any:
    if re.search(r"\{[^{}:]*[.\[]|:[^{}]*\{", call.owner):  # a field with an attribute, an index or a field
        return _not_applied(ev, call)
    check_widths("".join(re.findall(r":[^{}]*\}", call.owner)))
    lengths = (len(str(x)) for x in (*call.args, *call.kwargs.values()) if ev.heap.is_plain(x))
    check_length("", call.owner.count("{") * max(lengths, default=0))
    return _apply(ev, call)


def _pad(ev: Evaluator, call: LibraryCall) -> Any:
    if call.args and isinstance(call.args[0], int):
        check_length("", call.args[0])
    return _apply(ev, call)


def _replace(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [str(old), str(new), *_]:
            check_length("", call.owner.count(old) * len(new))
    return _apply(ev, call)


def _join(ev: Evaluator, call: LibraryCall) -> Any:
    parts = elements(ev, call.args[0]) if call.args else None
    if parts is None:
        return _apply(ev, call)
    check_length("", len(parts) * len(call.owner))
    return _apply(ev, LibraryCall(call.name, [parts], call.kwargs, call.owner))


def _on_unknown_text(ev: Evaluator, call: LibraryCall) -> Any:
    return first_unknown((call.owner, *call.args))


FUNCTIONS: FunctionModels = {"format": _format_value}
METHODS: MethodModels = {
    str: {
        **public_methods(str, _apply),
        "center": _pad,
        "encode": _not_applied,
        "expandtabs": _not_applied,
        "format": _format,
        "format_map": _not_applied,
        "join": _join,
        "ljust": _pad,
        "maketrans": _not_applied,
        "replace": _replace,
        "rjust": _pad,
        "translate": _not_applied,
        "zfill": _pad,
    },
    Unknown: dict.fromkeys(dir(str), _on_unknown_text),
}
