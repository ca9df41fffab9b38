"""Objects that only hold values: `copy`, `dataclasses` and namespaces."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.syntax.python.attributes import call_special, has_method
from cfgx.syntax.python.copying import copied
from cfgx.syntax.python.heap import shallow_copy
from cfgx.syntax.python.items import update
from cfgx.syntax.python.library.model import NOT_HANDLED, FunctionModels, LibraryCall
from cfgx.syntax.python.values import Namespace, Symbolic

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def _deepcopy(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [value] if not isinstance(value, Symbolic) or isinstance(value, Namespace):
            return copied(ev, value, {})
    return NOT_HANDLED


def _copy(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [dict() | list() | set() as value]:
            return ev.heap.new(shallow_copy(value))
    return _replace(ev, call)


def _replace(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [Namespace() as value]:
            copy = Namespace(value.kind, ev.here(), value.cls)
            copy.attributes, copy.open = ev.heap.new(shallow_copy(value.attributes)), value.open
            update(ev, copy.attributes, call.kwargs)
            if call.name == "dataclasses.replace" and has_method(ev, copy, "__post_init__"):
                call_special(ev, copy, "__post_init__")
            return copy
    return NOT_HANDLED


def _asdict(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [Namespace() as owner]:
            return copied(ev, owner.attributes, {})
    return NOT_HANDLED


def _namespace(ev: Evaluator, call: LibraryCall) -> Any:
    if call.args:
        return NOT_HANDLED
    namespace = Namespace(call.name.rpartition(".")[2], ev.here())
    update(ev, ev.heap.new(namespace.attributes), call.kwargs)
    return namespace


FUNCTIONS: FunctionModels = {
    "argparse.Namespace": _namespace,
    "copy.copy": _copy,
    "copy.deepcopy": _deepcopy,
    "dataclasses.asdict": _asdict,
    "dataclasses.replace": _replace,
    "types.SimpleNamespace": _namespace,
}
