"""Dicts, and the methods of lists, sets and tuples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table
from cfgx.syntax.python.branches import otherwise, python_fault
from cfgx.syntax.python.forgetting import CHANGING_METHODS, forget_aliases
from cfgx.syntax.python.heap import shallow_copy
from cfgx.syntax.python.items import get_item, lookup, set_item, update
from cfgx.syntax.python.library.model import (
    NOT_HANDLED,
    FunctionModels,
    LibraryCall,
    MethodModels,
    public_methods,
)
from cfgx.syntax.python.operators import PYTHON_ERRORS
from cfgx.syntax.python.sequences import blur, extend, spliced
from cfgx.syntax.python.stores import ENVIRON
from cfgx.syntax.python.values import Operation

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def delete_item(ev: Evaluator, owner: Any, key: Any) -> None:
    if isinstance(owner, Table) and ev.heap.is_key(key):
        ev.heap.touch(owner)
        owner.pop(key, None)
    elif isinstance(owner, Table):
        update(ev, owner, Operation("del", (key,), ev.here()))
    elif isinstance(owner, list):
        _collection_method(ev, LibraryCall("pop", (key,), Table(), owner))
    elif owner == ENVIRON and isinstance(key, str):
        set_item(ev, owner, key, None)
    else:
        forget_aliases(ev, owner, key)


def _dict(ev: Evaluator, call: LibraryCall) -> Table:
    table = ev.table()
    for other in (*call.args, call.kwargs):
        update(ev, table, other)
    return table


def _get(ev: Evaluator, call: LibraryCall) -> Any:
    if not call.args:
        return NOT_HANDLED
    return otherwise(ev, lookup(ev, call.owner, call.args[0]), call.argument(1, "default"))


def _pop(ev: Evaluator, call: LibraryCall) -> Any:
    if not call.args:
        return NOT_HANDLED
    result = get_item(ev, call.owner, call.args[0]) if len(call.args) == 1 else _get(ev, call)
    delete_item(ev, call.owner, call.args[0])
    return result


def _setdefault(ev: Evaluator, call: LibraryCall) -> Any:
    if not call.args:
        return NOT_HANDLED
    found = lookup(ev, call.owner, call.args[0])
    result = otherwise(ev, found, call.argument(1, "default"))
    if result is not found:
        set_item(ev, call.owner, call.args[0], result)
    return result


def _update(ev: Evaluator, call: LibraryCall) -> None:
    for other in (*call.args, call.kwargs):
        update(ev, call.owner, other)


def _copy(ev: Evaluator, call: LibraryCall) -> Any:
    return ev.heap.new(shallow_copy(call.owner))


def _clear(ev: Evaluator, call: LibraryCall) -> None:
    ev.heap.touch(call.owner)
    call.owner.clear()


def _view(ev: Evaluator, call: LibraryCall) -> Any:
    """`keys`, `values` and `items`."""
    if not ev.heap.is_exact(call.owner):
        return Operation(call.name, (call.owner,), ev.here())
    return ev.heap.new(list(getattr(call.owner, call.name)()))


def _add_to_list(ev: Evaluator, call: LibraryCall) -> Any:
    """`append` and `extend`."""
    if len(call.args) != 1:
        return _collection_method(ev, call)
    extend(ev, call.owner, call.args if call.name == "append" else spliced(ev, call.args[0]))
    return None


def _collection_method(ev: Evaluator, call: LibraryCall) -> Any:
    """Python's own method, where all that it looks at is known."""
    owner, name, args = call.owner, call.name, call.args
    if name in ("pop", "insert", "reverse") and isinstance(owner, list):  # these go by place, not by value
        decided = ev.heap.is_exact(owner) and all(isinstance(arg, int) for arg in args[:1])
    else:
        decided = all(
            ev.heap.is_plain(x) and not isinstance(x, range) for x in (owner, *args, *call.kwargs.values())
        )
    if not decided:
        result = Operation(name, (type(owner)(owner), *args), ev.here())
        if name in CHANGING_METHODS:
            blur(ev, owner)
        return result
    if name in CHANGING_METHODS:
        ev.heap.touch(owner)
    try:
        return getattr(owner, name)(*args, **call.kwargs)
    except PYTHON_ERRORS as error:
        return python_fault(ev, error)


FUNCTIONS: FunctionModels = {"collections.OrderedDict": _dict, "dict": _dict}
METHODS: MethodModels = {
    Table: {
        "clear": _clear,
        "copy": _copy,
        "get": _get,
        "items": _view,
        "keys": _view,
        "pop": _pop,
        "setdefault": _setdefault,
        "update": _update,
        "values": _view,
    },
    list: {
        **public_methods(list, _collection_method),
        "append": _add_to_list,
        "copy": _copy,
        "extend": _add_to_list,
    },
    set: {**public_methods(set, _collection_method), "copy": _copy},
    tuple: public_methods(tuple, _collection_method),
}
