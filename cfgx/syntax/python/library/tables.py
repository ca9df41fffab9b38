"""Finds the model of a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table
from cfgx.syntax.python.library import (
    arguments,
    command_lines,
    containers,
    environment,
    files,
    iterables,
    pure,
    records,
    reflection,
    system,
    text,
)
from cfgx.syntax.python.library.model import NOT_HANDLED, FunctionModels, LibraryCall, MethodModels

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_FUNCTIONS: FunctionModels = {
    **arguments.FUNCTIONS,
    **command_lines.FUNCTIONS,
    **containers.FUNCTIONS,
    **environment.FUNCTIONS,
    **files.FUNCTIONS,
    **iterables.FUNCTIONS,
    **pure.FUNCTIONS,
    **records.FUNCTIONS,
    **reflection.FUNCTIONS,
    **system.FUNCTIONS,
    **text.FUNCTIONS,
}
_METHODS: MethodModels = {}
for _module in (arguments, containers, files, pure, reflection, text):
    for _kind, _models in _module.METHODS.items():
        _METHODS[_kind] = {**_METHODS.get(_kind, {}), **_models}


def call_function(ev: Evaluator, name: str, args: Sequence[Any], kwargs: Table) -> Any:
    """The result of the function with this qualified name, or NOT_HANDLED."""
    model = _FUNCTIONS.get(name)
    return NOT_HANDLED if model is None else model(ev, LibraryCall(name, args, kwargs))


def call_method(ev: Evaluator, owner: Any, name: str, args: Sequence[Any], kwargs: Table) -> Any:
    """The result of a method, found along the bases of the owner's type as in Python, or NOT_HANDLED."""
    for kind in type(owner).__mro__:
        if kind in _METHODS and name in _METHODS[kind]:
            return _METHODS[kind][name](ev, LibraryCall(name, args, kwargs, owner))
    return NOT_HANDLED
