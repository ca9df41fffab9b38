"""What a library model is, and the pieces that many of them share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table
from cfgx.syntax.python.branches import each_of, python_fault
from cfgx.syntax.python.operators import PYTHON_ERRORS, check_size, is_small_choice, residue
from cfgx.syntax.python.values import Operation

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

NOT_HANDLED = object()
"""The result of a call that no model covers."""


class LibraryCall:
    """The call that a model is asked about. `name` is a function's qualified name, or a method's own."""

    __slots__ = ("args", "kwargs", "name", "owner")

    def __init__(self, name: str, args: Sequence[Any], kwargs: Table, owner: Any = None) -> None:
        self.name, self.args, self.kwargs, self.owner = name, args, kwargs, owner

    def argument(self, index: int, keyword: str, default: Any = None) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(keyword, default)


LibraryModel = Callable[["Evaluator", LibraryCall], Any]
FunctionModels = dict[str, LibraryModel]
MethodModels = dict[type, FunctionModels]


def natively(
    ev: Evaluator, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Table
) -> Any:
    """Apply a pure function of Python's own, where its arguments are plain."""
    operands = (*args, *kwargs.values())
    if not all(map(ev.heap.is_plain, operands)):
        return residue(name, operands, ev.here())
    try:
        result = check_size(function(*args, **kwargs))
    except PYTHON_ERRORS as error:
        return python_fault(ev, error)
    ev.spend(len(result) // 512 if isinstance(result, str) else 0)
    return ev.heap.new(result) if isinstance(result, list | set) else result


def symbolic(ev: Evaluator, call: LibraryCall) -> Operation:
    """The result of a pure function that cannot be worked out, kept as a formula."""
    return Operation(call.name, call.args, ev.here())


def on_each_side(model: LibraryModel) -> LibraryModel:
    """Make a model apply to each side of a Choice among its arguments."""

    def split(ev: Evaluator, call: LibraryCall) -> Any:
        if not any(map(is_small_choice, call.args)):
            return model(ev, call)
        return each_of(
            ev, call.args, lambda picked: split(ev, LibraryCall(call.name, picked, call.kwargs, call.owner))
        )

    return split


def public_methods(kind: type, model: LibraryModel) -> FunctionModels:
    """One model for every public method of a builtin type."""
    return {name: model for name in dir(kind) if not name.startswith("_")}
