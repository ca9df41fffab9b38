"""Deep copies of values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.syntax.python.branches import narrow
from cfgx.syntax.python.heap import shallow_copy
from cfgx.syntax.python.values import MISSING, Namespace, Symbolic

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_CONTAINERS = (dict, list, tuple, set)


def copied(ev: Evaluator, value: Any, copies: dict[int, Any], *, for_call: bool = False) -> Any:
    """A deep copy. One for a Call's record keeps objects as they are."""
    if not isinstance(value, _CONTAINERS) and (
        for_call or type(value) is not Namespace or value.kind == "Enum"
    ):
        return value
    if id(value) in copies:
        return copies[id(value)]
    ev.spend(1 if isinstance(value, Symbolic) else 1 + len(value) // 4)
    if isinstance(value, Namespace):
        copy = copies[id(value)] = Namespace(value.kind, value.position, value.cls)
        copy.attributes, copy.open = copied(ev, value.attributes, copies), value.open
    elif isinstance(value, dict):
        table = copies[id(value)] = ev.heap.new(shallow_copy(value))
        for key, item in value.items():
            table[key] = copied(ev, narrow(ev, item), copies, for_call=for_call)
            if table[key] is MISSING:
                del table[key]
    elif isinstance(value, list):
        if for_call and len(value) == 1 and getattr(value[0], "spliced", False):
            return value[0]
        items = copies[id(value)] = ev.heap.new([])
        items.extend(copied(ev, item, copies, for_call=for_call) for item in value)
    else:
        copies[id(value)] = type(value)(copied(ev, item, copies, for_call=for_call) for item in value)
    return copies[id(value)]
