"""The builtins that go through the elements of a collection."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.arithmetic import arithmetic
from cfgx.syntax.python.branches import truth
from cfgx.syntax.python.comprehensions import collected, kept_element
from cfgx.syntax.python.items import get_item
from cfgx.syntax.python.library.model import (
    NOT_HANDLED,
    FunctionModels,
    LibraryCall,
    LibraryModel,
    natively,
    on_each_side,
    symbolic,
)
from cfgx.syntax.python.operators import residue
from cfgx.syntax.python.sequences import blur, elements, set_of
from cfgx.syntax.python.values import Comprehension, Item, Loop, LoopItem, Operation

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def _over_elements(model: Callable[[Evaluator, LibraryCall, list[Any]], Any]) -> LibraryModel:
    """Give a model the elements of its first argument, where they are known."""

    def with_elements(ev: Evaluator, call: LibraryCall) -> Any:
        items = elements(ev, call.args[0]) if call.args else []
        return residue(call.name, call.args, ev.here()) if items is None else model(ev, call, items)

    return with_elements


def _sequence(ev: Evaluator, call: LibraryCall) -> Any:
    """`list` and `tuple`."""
    source = call.args[0] if call.args else ()
    items = elements(ev, source)
    if items is not None:
        return tuple(items) if call.name == "tuple" else ev.heap.new(list(items))
    if isinstance(source, Comprehension):
        return source
    if isinstance(source, list):
        return ev.heap.new(list(source))
    return residue(call.name, call.args, ev.here())


@_over_elements
def _reversed(ev: Evaluator, call: LibraryCall, items: list[Any]) -> Any:
    return ev.heap.new(items[::-1])


@_over_elements
def _set(ev: Evaluator, call: LibraryCall, items: list[Any]) -> Any:
    return set_of(ev, items)


@_over_elements
def _total(ev: Evaluator, call: LibraryCall, items: list[Any]) -> Any:
    """`sum` and `math.prod`."""
    op, neutral = ("+", 0) if call.name == "sum" else ("*", 1)
    total = call.argument(1, "start", neutral)
    for item in items:
        ev.spend()
        total = arithmetic(ev, op, total, item)
    return total


def _by_order(ev: Evaluator, call: LibraryCall, items: list[Any]) -> Any:
    """`sorted`, `min` and `max`."""
    key = call.kwargs.get("key")
    keys = items if key is None else [ev.invoke(key, [item], Table()) for item in items]
    if not items and "default" in call.kwargs:
        return call.kwargs["default"]
    reverse = truth(ev, call.kwargs.get("reverse", False))
    if reverse is None or not ev.heap.is_plain(keys):
        return residue(call.name, call.args, ev.here())

    def pick() -> Any:
        places = range(len(items))
        if call.name == "sorted":
            return [items[at] for at in sorted(places, key=keys.__getitem__, reverse=reverse)]
        return items[getattr(builtins, call.name)(places, key=keys.__getitem__)]

    return natively(ev, call.name, pick, (), Table())


_ordered_elements = _over_elements(_by_order)


@on_each_side
def _extreme(ev: Evaluator, call: LibraryCall) -> Any:
    """`min` and `max`, of several arguments or of one collection."""
    return _by_order(ev, call, list(call.args)) if len(call.args) > 1 else _ordered_elements(ev, call)


@on_each_side
def _range(ev: Evaluator, call: LibraryCall) -> Any:
    if all(isinstance(arg, int) for arg in call.args):
        return natively(ev, call.name, range, call.args, call.kwargs)
    return symbolic(ev, call)


@on_each_side
def _len(ev: Evaluator, call: LibraryCall) -> Any:
    if len(call.args) != 1:
        return NOT_HANDLED
    value = call.args[0]
    if isinstance(value, str | range) or (
        isinstance(value, dict | list | tuple | set) and ev.heap.is_exact(value)
    ):
        return natively(ev, call.name, lambda: len(value), (), Table())
    return residue(call.name, call.args, ev.here())


def _enumerate(ev: Evaluator, call: LibraryCall) -> Any:
    if not call.args:
        return NOT_HANDLED
    counted = Operation(call.name, (*call.args, *call.kwargs.values()), ev.here())
    items = None if isinstance(call.args[0], range) else elements(ev, counted)
    return counted if items is None else ev.heap.new(items)


def _iter(ev: Evaluator, call: LibraryCall) -> Any:
    """An iterator is the list of what it has left, as a generator expression is."""
    match call.args:
        case [list() | tuple() as source]:
            return ev.heap.new(list(source))
        case [Operation(op="values" | "items") as view]:
            return view
    return NOT_HANDLED


def _next(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [list() as left, *default] if ev.heap.is_exact(left) and (left or default):
            ev.heap.touch(left)
            return left.pop(0) if left else default[0]
        case [list() as left, *_]:
            result = Item(tuple(left), Unknown("the iterator's position is not known"), ev.here())
            blur(ev, left)
            return result
        case [Operation(op="values" | "items") as view, *_]:
            return Item(view, Unknown("the iterator's position is not known"), ev.here())
    return NOT_HANDLED


def _zip(ev: Evaluator, call: LibraryCall) -> Any:
    columns = [column for arg in call.args if (column := elements(ev, arg)) is not None]
    if len(columns) < len(call.args):
        return symbolic(ev, call)
    return ev.heap.new(list(zip(*columns, strict=False)))


def _quantified(ev: Evaluator, call: LibraryCall) -> Any:
    """`any` and `all`."""
    if len(call.args) != 1:
        return NOT_HANDLED
    items = elements(ev, call.args[0])
    if items is None:
        return symbolic(ev, call)
    truths = [truth(ev, item) for item in items]
    decisive = call.name == "any"
    if decisive in truths:
        return decisive
    undecided = [item for item, decided in zip(items, truths, strict=True) if decided is None]
    return Operation(call.name, (undecided,), ev.here()) if undecided else not decisive


def _mapped(ev: Evaluator, call: LibraryCall) -> Any:
    """`map` and `filter`, as the comprehension that they stand for."""
    if len(call.args) != 2:
        return NOT_HANDLED
    function, iterable = call.args
    known, loops = elements(ev, iterable), []
    if known is None:
        loops = [Loop(iterable, ast.Pass(), ev.here())]
        known = [LoopItem(loops[0])]
    items = []
    for item in known:
        result = item if function is None else ev.invoke(function, [item], Table())
        if call.name == "map":
            items.append(kept_element(ev, result, loops, []))
        elif (decided := truth(ev, result)) is not False:
            items.append(kept_element(ev, item, loops, [] if decided else [result]))
    return collected(ev, items)


def _reduce(ev: Evaluator, call: LibraryCall) -> Any:
    items = elements(ev, call.args[1]) if len(call.args) > 1 else None
    if items is None or not (items := [*call.args[2:], *items]):
        return NOT_HANDLED
    return reduce(lambda result, item: ev.invoke(call.args[0], [result, item], Table()), items)


def _getitem(ev: Evaluator, call: LibraryCall) -> Any:
    return get_item(ev, *call.args) if len(call.args) == 2 else NOT_HANDLED


FUNCTIONS: FunctionModels = {
    "all": _quantified,
    "any": _quantified,
    "enumerate": _enumerate,
    "filter": _mapped,
    "frozenset": _set,
    "functools.reduce": _reduce,
    "iter": _iter,
    "len": _len,
    "list": _sequence,
    "map": _mapped,
    "math.prod": _total,
    "max": _extreme,
    "min": _extreme,
    "next": _next,
    "operator.getitem": _getitem,
    "range": _range,
    "reversed": _reversed,
    "set": _set,
    "sorted": _ordered_elements,
    "sum": _total,
    "tuple": _sequence,
    "zip": _zip,
}
