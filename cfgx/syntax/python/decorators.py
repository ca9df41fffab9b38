"""Decorators: the project's own are applied, and an unknown one hides the defaults and the result."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table
from cfgx.syntax.python.functions import last_name
from cfgx.syntax.python.library.reading_only import is_of_library
from cfgx.syntax.python.values import Function, Symbol

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_MODELLED = ("staticmethod", "classmethod", "property", "cached_property", "setter", "getter", "deleter")


def decorated(ev: Evaluator, function: Function, decorators: list[ast.expr]) -> Function:
    for node in reversed(decorators):
        if last_name(node) in _MODELLED:
            continue
        named = ev.value(node.func if isinstance(node, ast.Call) else node)
        if isinstance(named, Symbol) and named.name in ("functools.cache", "functools.lru_cache"):
            function.is_cached = True
        elif isinstance(named, Function) and isinstance(wrapper := _applied(ev, node, function), Function):
            wrapper.kind, wrapper.wraps = function.kind, None if wrapper is function else function
            function = wrapper
        elif not is_of_library(ev, named):
            function.hidden_by = ast.unparse(node).partition("(")[0]
    return function


def _applied(ev: Evaluator, node: ast.expr, function: Function) -> Any:
    return ev.invoke(ev.value(node), [function], Table())
