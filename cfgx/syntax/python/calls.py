"""Calls: step into the project's code, apply a library model where there is one, and record the rest."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table
from cfgx.syntax.python.attributes import get_attribute, inherited
from cfgx.syntax.python.branches import each
from cfgx.syntax.python.classes import instantiate
from cfgx.syntax.python.copying import copied
from cfgx.syntax.python.effects import apply_effects
from cfgx.syntax.python.functions import follow_function
from cfgx.syntax.python.heap import is_run, shallow_copy
from cfgx.syntax.python.library.arguments import note_recorded_call
from cfgx.syntax.python.library.model import NOT_HANDLED
from cfgx.syntax.python.library.tables import call_function, call_method
from cfgx.syntax.python.modules import resolve
from cfgx.syntax.python.operators import MAX_LEAVES, is_small_choice
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Attribute,
    Call,
    Choice,
    Class,
    Function,
    Namespace,
    Symbol,
    bounded,
)

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def invoke_callee(
    ev: Evaluator, callee: Any, args: Sequence[Any], kwargs: Table, node: ast.AST | None = None
) -> Any:
    ev.spend(4)
    if isinstance(callee, Symbol):
        callee = resolve(ev, callee, called=True)
    if isinstance(callee, Choice) and callee.leaves <= MAX_LEAVES:
        return each(ev, callee, lambda side: ev.invoke(side, args, kwargs, node))
    result = _understood(ev, callee, args, kwargs, node)
    return _record(ev, callee, args, kwargs, node) if result is NOT_HANDLED else result


def _understood(ev: Evaluator, callee: Any, args: Sequence[Any], kwargs: Table, node: ast.AST | None) -> Any:
    if isinstance(callee, Function):
        return follow_function(ev, callee, args, kwargs)
    if isinstance(callee, Class):
        return instantiate(ev, callee, args, kwargs)
    if isinstance(callee, Namespace) and inherited(ev, (callee.cls,), "__call__") is not MISSING:
        return ev.invoke(get_attribute(ev, callee, "__call__"), args, kwargs, node)
    if isinstance(callee, Call) and callee.name == "functools.partial" and callee.args and not callee.spread:
        (function, *bound), keywords = ev.functions.partials[callee]
        merged = ev.heap.new(shallow_copy(keywords))
        merged.update(kwargs)
        merged.positions.update(kwargs.positions)
        return ev.invoke(function, (*bound, *args), merged, node)
    if isinstance(callee, Symbol):
        if not args and not kwargs and f"{callee.name}()" in ev.inputs.known:
            return ev.inputs.known[f"{callee.name}()"]
        if any(map(is_run, args)):
            return NOT_HANDLED
        return call_function(ev, callee.name, args, kwargs)
    if isinstance(callee, Attribute):
        result = call_method(ev, callee.owner, callee.name, args, kwargs)
        if result is NOT_HANDLED and is_small_choice(callee.owner):
            return each(
                ev, callee.owner, lambda x: ev.invoke(get_attribute(ev, x, callee.name), args, kwargs, node)
            )
        return result
    return NOT_HANDLED


def _record(ev: Evaluator, callee: Any, args: Sequence[Any], kwargs: Table, node: ast.AST | None) -> Call:
    copies: dict[int, Any] = {}
    keywords = copied(ev, kwargs, copies, for_call=True)
    keywords.update({name: bounded(value) for name, value in keywords.items()})
    call = Call(
        callee,
        [bounded(copied(ev, a, copies, for_call=True)) for a in args],
        keywords,
        ev.here(node),
        node,
    )
    if SPREAD in keywords:
        call.spread = (keywords.pop(SPREAD),)
    call.guards, call.loops, call.contexts = tuple(ev.guards), tuple(ev.loops), tuple(ev.contexts)
    note_recorded_call(ev, call, (*args, *kwargs.values()))
    call.fields = {
        each: dict(each.attributes) for each in (*args, *kwargs.values()) if isinstance(each, Namespace)
    }
    ev.calls.append(call)
    if call.name == "functools.partial":
        ev.functions.partials[call] = (tuple(args), kwargs)
    apply_effects(ev, call, args, kwargs)
    return call
