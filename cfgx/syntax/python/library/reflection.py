"""The builtins that ask about objects and their types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.attributes import get_attribute, set_attribute
from cfgx.syntax.python.branches import each
from cfgx.syntax.python.forgetting import ANY_KEY, forget_aliases
from cfgx.syntax.python.items import set_item
from cfgx.syntax.python.library.containers import delete_item
from cfgx.syntax.python.library.model import NOT_HANDLED, FunctionModels, LibraryCall, MethodModels, symbolic
from cfgx.syntax.python.operators import SCALARS, is_small_choice
from cfgx.syntax.python.values import (
    SPREAD,
    Call,
    Class,
    Function,
    Namespace,
    Operation,
    Symbol,
    Symbolic,
    alternatives,
)

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_TYPES = {kind.__name__: kind for kind in (bool, dict, float, int, list, set, str, tuple)}


def _getattr(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [owner, str(attribute), *default]:
            return get_attribute(ev, owner, attribute, *default[:1])
    return symbolic(ev, call)


def _setattr(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [owner, str(attribute), value]:
            set_attribute(ev, owner, attribute, value)
        case [Namespace() as owner, attribute, value]:
            set_item(ev, owner.attributes, attribute, value)
        case [owner, _, _]:
            forget_aliases(ev, owner, ANY_KEY)
            return NOT_HANDLED
        case _:
            return NOT_HANDLED
    return None


def _set_plainly(ev: Evaluator, call: LibraryCall) -> Any:
    """`object.__setattr__`, which passes over the class's own."""
    match (*([call.owner] if call.owner else []), *call.args):
        case [Namespace() as owner, attribute, value]:
            set_item(ev, owner.attributes, attribute, value)
            return None
    return NOT_HANDLED


def _delattr(ev: Evaluator, call: LibraryCall) -> None:
    match call.args:
        case [Namespace() as owner, attribute]:
            delete_item(ev, owner.attributes, attribute)
        case [owner, attribute]:
            forget_aliases(ev, owner, attribute)


def _locals(ev: Evaluator, call: LibraryCall) -> Any:
    return ev.scope.names if ev.scope.parent is None else NOT_HANDLED


def _hasattr(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [owner, str(attribute)]:
            absent = Symbol("<absent>")
            found = get_attribute(ev, owner, attribute, absent)
            guessed = isinstance(owner, Symbolic | Unknown) and not isinstance(owner, Namespace)
            if guessed or (isinstance(found, Symbolic | Unknown) and _may_be(found, absent, owner)):
                return symbolic(ev, call)
            return found is not absent
    return symbolic(ev, call)


def _may_be(found: Any, absent: Symbol, owner: Any) -> bool:
    if found is absent:
        return False
    uncertain = isinstance(owner, Namespace) and (owner.open or SPREAD in owner.attributes)
    return any(leaf is absent for leaf in alternatives(found)) or (
        uncertain and all(found is not value for value in owner.attributes.values())
    )


def _vars(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [Namespace() as owner]:
            return owner.attributes
        case []:
            return _locals(ev, call)
        case [choice] if is_small_choice(choice):
            return each(ev, choice, lambda side: ev.invoke(Symbol("vars"), [side], call.kwargs))
    return NOT_HANDLED


def _isinstance(ev: Evaluator, call: LibraryCall) -> Any:
    if len(call.args) != 2:
        return NOT_HANDLED
    value, kinds = call.args
    answers = [_has_type(ev, value, kind) for kind in (kinds if isinstance(kinds, tuple) else [kinds])]
    if True in answers:
        return True
    return symbolic(ev, call) if None in answers else False


def _has_type(ev: Evaluator, value: Any, kind: Any) -> bool | None:
    builtin = _TYPES.get(kind.name) if isinstance(kind, Symbol) else None
    if isinstance(value, Call):
        return True if isinstance(kind, Symbol | Class) and value.callee == kind else None
    if isinstance(value, Namespace):
        pending = [value.cls]
        while pending:
            ev.spend()
            cls = pending.pop()
            if cls is kind:
                return True
            pending += cls.bases if isinstance(cls, Class) else ()
        return False if builtin or isinstance(kind, Class) else None
    if isinstance(value, (*SCALARS, dict, list, tuple, set)):
        if builtin:
            return isinstance(value, builtin)
        return False if value is None or isinstance(kind, Class) else None
    return None


def _type(ev: Evaluator, call: LibraryCall) -> Any:
    if len(call.args) != 1:
        return NOT_HANDLED
    value = call.args[0]
    if isinstance(value, Namespace) and value.cls is not None:
        return value.cls
    name = next((name for name, kind in _TYPES.items() if isinstance(value, kind)), None)
    return symbolic(ev, call) if name is None else Symbol(name, ev.here())


def _callable(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [Function() | Class()]:
            return True
    return symbolic(ev, call)


def _globals(ev: Evaluator, call: LibraryCall) -> Any:
    return NOT_HANDLED if call.args else ev.scope.module.names


def _super(ev: Evaluator, call: LibraryCall) -> Any:
    function = ev.scope.function
    if function is None or function.owner is None:
        return NOT_HANDLED
    return Operation(call.name, (function.owner, next(iter(ev.scope.names.values()), None)))


def _cast(ev: Evaluator, call: LibraryCall) -> Any:
    return call.args[1] if len(call.args) == 2 else NOT_HANDLED


FUNCTIONS: FunctionModels = {
    "callable": _callable,
    "delattr": _delattr,
    "getattr": _getattr,
    "globals": _globals,
    "hasattr": _hasattr,
    "id": symbolic,
    "isinstance": _isinstance,
    "locals": _locals,
    "object.__setattr__": _set_plainly,
    "setattr": _setattr,
    "super": _super,
    "type": _type,
    "typing.cast": _cast,
    "vars": _vars,
}
METHODS: MethodModels = {Namespace: {"__setattr__": _set_plainly}}
