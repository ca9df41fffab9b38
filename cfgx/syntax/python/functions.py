"""The project's own functions: defining them, and stepping into them."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table
from cfgx.syntax.python.attempts import attempt, contained
from cfgx.syntax.python.branches import join_paths, narrow, otherwise, run_until
from cfgx.syntax.python.forgetting import forget
from cfgx.syntax.python.heap import is_run, may_be_missing, shallow_copy
from cfgx.syntax.python.items import keyword_argument
from cfgx.syntax.python.library.model import NOT_HANDLED
from cfgx.syntax.python.operators import LimitError
from cfgx.syntax.python.scopes import Scope
from cfgx.syntax.python.values import MISSING, Call, Function, Item, Namespace, Parameter

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_CALL_DEPTH = 32
MIN_STEPS_IN_LOOP = 3_000


class FunctionHistory:
    """Which of the project's functions are defined, are running and have run."""

    def __init__(self) -> None:
        self.defined: dict[ast.AST, Function] = {}  # those of the entry file
        self.entered: set[ast.AST] = set()
        self.running: list[tuple[ast.AST, int]] = []  # with the number of guards and loops around each call
        self.too_costly: set[ast.AST] = set()
        self.generators: dict[ast.AST, bool] = {}
        self.instances: dict[Call, Namespace] = {}  # of the classes whose constructors were not followed
        self.partials: dict[Call, tuple[tuple[Any, ...], Table]] = {}  # with the arguments themselves


def define_function(ev: Evaluator, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
    signature = node.args
    positional = [*signature.posonlyargs, *signature.args]
    pairs = [
        *zip(positional[len(positional) - len(signature.defaults) :], signature.defaults, strict=True),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    defaults = {name.arg: ev.value(default) for name, default in pairs if default is not None}
    in_class = ev.scope.parent is not None and "__qualname__" in ev.scope.names
    function = Function(node, ev.here(node), ev.scope.parent if in_class else ev.scope, defaults)
    for decorator in getattr(node, "decorator_list", ()):
        kind = last_name(decorator).removeprefix("cached_")
        if kind in ("staticmethod", "classmethod", "property"):
            function.kind = kind
    if ev.scope.module is ev.entry and isinstance(node, ast.FunctionDef):
        ev.functions.defined[node] = function
    return function


def last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def follow_function(ev: Evaluator, function: Function, args: Sequence[Any], kwargs: Table) -> Any:
    if function.is_cached and not kwargs and all(map(ev.heap.is_key, args)):
        key = (function.node, *function.bound, *args)
        result = narrow(ev, ev.stored.get(key, MISSING))
        if result is MISSING or may_be_missing(result):
            fresh = _follow(ev, function, args, kwargs)
            if fresh is NOT_HANDLED:
                return fresh
            ev.put(ev.stored, key, result := otherwise(ev, result, fresh))
        return result
    if not function.hidden_by:
        return _follow(ev, function, args, kwargs)
    reason = f"the decorator `{function.hidden_by}` may change it, and cfgx does not follow that code"
    forget(ev, (*args, *kwargs.values()), reason)
    unsure = Function(function.node, function.position or ev.here(), function.closure, {})
    unsure.owner, unsure.bound, function.called = function.owner, function.bound, True
    result = _follow(ev, unsure, args, kwargs)
    if result is NOT_HANDLED:
        return result
    holder = ev.table()
    holder["result"] = result
    forget(ev, holder, reason)
    return holder["result"]


def _follow(ev: Evaluator, function: Function, args: Sequence[Any], kwargs: Table) -> Any:
    enter = partial(_enter, ev, function, args, kwargs)
    if function.node in ev.functions.too_costly:
        return NOT_HANDLED
    if function.closure.module is not ev.entry and ev.scope.module is ev.entry:
        result = contained(ev, enter)
    elif ev.loops and ev.budget.steps > MIN_STEPS_IN_LOOP:
        # Metrics and data handling inside a training loop must not use up what the loop itself needs.
        withheld = ev.budget.steps - max(ev.budget.steps // 3, MIN_STEPS_IN_LOOP)
        ev.budget.steps -= withheld
        try:
            result = attempt(ev, enter)
        finally:
            ev.budget.steps += withheld
    else:
        return enter()
    if result is MISSING:
        ev.functions.too_costly.add(function.node)
    return NOT_HANDLED if result is MISSING else result


def _enter(ev: Evaluator, function: Function, args: Sequence[Any], kwargs: Table) -> Any:
    node = function.node
    undecided = len(ev.guards) + len(ev.loops)
    # A recursion whose end depends on something unknown would never end here.
    if _is_generator(ev, node) or any(n is node and depth < undecided for n, depth in ev.functions.running):
        return NOT_HANDLED
    if len(ev.functions.running) >= MAX_CALL_DEPTH:
        raise LimitError(f"calls are nested more than {MAX_CALL_DEPTH} deep")
    scope = Scope(function.closure.path, function.closure)
    scope.function = function
    _bind(ev, ev.heap.new(scope.names), function, [*function.bound, *args], kwargs)
    function.called = True
    ev.functions.entered.add(node)
    caller, line = ev.scope, ev.line
    ev.scope, ev.line = scope, node.lineno
    ev.functions.running.append((node, undecided))
    try:
        if isinstance(node, ast.Lambda):
            return ev.value(node.body)
        body = node.body
        outcome = run_until(ev, ("return",), lambda: ev.block(body))
        return join_paths(ev, *outcome)
    finally:
        ev.functions.running.pop()
        ev.scope, ev.line = caller, line


def _is_generator(ev: Evaluator, node: ast.AST) -> bool:
    if node not in ev.functions.generators:
        pending, found = list(ast.iter_child_nodes(node)), isinstance(node, ast.AsyncFunctionDef)
        while pending and not found:
            current = pending.pop()
            if isinstance(current, ast.Expr | ast.Assign):
                found = isinstance(current.value, ast.Yield | ast.YieldFrom)
            elif not isinstance(current, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
                pending.extend(ast.iter_child_nodes(current))
        ev.functions.generators[node] = found
    return ev.functions.generators[node]


def _bind(ev: Evaluator, names: Table, function: Function, args: list[Any], kwargs: Table) -> None:
    signature = function.node.args
    positional = [*signature.posonlyargs, *signature.args]
    exact = next((at for at, arg in enumerate(args) if is_run(arg)), len(args))
    rest = ev.heap.new(shallow_copy(kwargs))
    ev.spend(len(positional))
    for at, parameter in enumerate([*positional, *signature.kwonlyargs]):
        name, where = parameter.arg, kwargs.positions.get(parameter.arg)
        default = function.defaults.get(name, MISSING)
        if default is MISSING:
            default = Parameter(name, function.position)
        if at < min(exact, len(positional)):
            value = args[at]
        elif exact < len(args) and at < len(positional) and name not in kwargs:
            value = Item(args[exact], at - exact, ev.here())
        else:
            value = otherwise(ev, keyword_argument(ev, kwargs, name), default)
            rest.pop(name, None)
        names.put(name, value, where)
    if signature.vararg:
        names[signature.vararg.arg] = tuple(args[min(exact, len(positional)) :])
    if signature.kwarg:
        names[signature.kwarg.arg] = rest
