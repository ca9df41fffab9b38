"""Calls: step into the project's functions and classes, and record every other call."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import Any

from cfgx.base.files import Files, Source
from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.arguments import PARSER_METHODS, Parser
from cfgx.syntax.python.library import Library
from cfgx.syntax.python.methods import NOT_HANDLED
from cfgx.syntax.python.operators import MAX_LEAVES, LimitError, is_small_choice
from cfgx.syntax.python.state import Inputs, Scope, is_run, shallow_copy
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Attribute,
    Call,
    Choice,
    Class,
    Function,
    Item,
    Namespace,
    Parameter,
    Symbol,
    alternatives,
    bounded,
)

MAX_CALL_DEPTH = 32
MIN_STEPS_IN_LOOP = 3_000

_PLAIN_BASES = frozenset({"object", "abc.ABC", "typing.NamedTuple", "typing.Generic", "typing.Protocol"})


class Calls(Library):
    def __init__(self, source: Source, files: Files, inputs: Inputs) -> None:
        super().__init__(source, files, inputs)
        self.entered: set[ast.AST] = set()
        self.functions: dict[ast.AST, Function] = {}  # those of the entry file
        self._stack: list[tuple[ast.AST, int]] = []
        self._too_costly: set[ast.AST] = set()
        self._generators: dict[ast.AST, bool] = {}

    def invoke(self, callee: Any, args: Sequence[Any], kwargs: Table, node: ast.AST | None = None) -> Any:
        self.spend(4)
        if isinstance(callee, Symbol):
            callee = self.resolve(callee, called=True)
        if isinstance(callee, Choice) and callee.leaves <= MAX_LEAVES:
            return self.each(callee, lambda side: self.invoke(side, args, kwargs, node))
        result = self._understood(callee, args, kwargs, node)
        return self._record(callee, args, kwargs, node) if result is NOT_HANDLED else result

    def _understood(self, callee: Any, args: Sequence[Any], kwargs: Table, node: ast.AST | None) -> Any:
        if isinstance(callee, Function):
            return self._follow(callee, args, kwargs)
        if isinstance(callee, Class):
            return self._instantiate(callee, args, kwargs)
        if isinstance(callee, Namespace) and self.inherited((callee.cls,), "__call__") is not MISSING:
            return self.invoke(self.get_attribute(callee, "__call__"), args, kwargs, node)
        if (
            isinstance(callee, Call)
            and callee.name == "functools.partial"
            and callee.args
            and not callee.spread
        ):
            merged = self.new(shallow_copy(callee.kwargs))
            merged.update(kwargs)
            merged.positions.update(kwargs.positions)
            return self.invoke(callee.args[0], (*callee.args[1:], *args), merged, node)
        if isinstance(callee, Symbol):
            if not args and not kwargs and f"{callee.name}()" in self.inputs.known:
                return self.inputs.known[f"{callee.name}()"]
            if any(map(is_run, args)):
                return NOT_HANDLED
            return self.library(callee.name, args, kwargs)
        if isinstance(callee, Attribute):
            if callee.name in PARSER_METHODS:
                return self.parser_method(self.parser_of(callee.owner), callee.name, args, kwargs)
            if isinstance(callee.owner, Parser) and callee.name == "error":
                self.stop("SystemExit", "its parser reports an error")
                return None
            if is_small_choice(callee.owner):
                return self.each(
                    callee.owner,
                    lambda x: self.invoke(self.get_attribute(x, callee.name), args, kwargs, node),
                )
            return self.method(callee.owner, callee.name, args, kwargs)
        return NOT_HANDLED

    def _record(self, callee: Any, args: Sequence[Any], kwargs: Table, node: ast.AST | None) -> Call:
        copies: dict[int, Any] = {}
        keywords = self.copied(kwargs, copies, for_call=True)
        keywords.update({name: bounded(value) for name, value in keywords.items()})
        call = Call(
            callee,
            [bounded(self.copied(a, copies, for_call=True)) for a in args],
            keywords,
            self.here(node),
            node,
        )
        if SPREAD in keywords:
            call.spread = (keywords.pop(SPREAD),)
        call.guards, call.loops, call.contexts = tuple(self.guards), tuple(self.loops), tuple(self.contexts)
        for passed in (*args, *kwargs.values(), call.owner):
            for parser in alternatives(passed):
                if isinstance(parser, Parser) and not call.method.startswith(("print_", "format_")):
                    parser.open = True
        self.calls.append(call)
        return call

    def _follow(self, function: Function, args: Sequence[Any], kwargs: Table) -> Any:
        enter = partial(self._enter, function, args, kwargs)
        if function.node in self._too_costly:
            return NOT_HANDLED
        if function.closure.module is not self.entry and self.scope.module is self.entry:
            result = self.contained(enter)
        elif self.loops and self.steps > MIN_STEPS_IN_LOOP:
            # Metrics and data handling inside a training loop must not use up what the loop itself needs.
            withheld = self.steps - max(self.steps // 3, MIN_STEPS_IN_LOOP)
            self.steps -= withheld
            try:
                result = self.attempt(enter)
            finally:
                self.steps += withheld
        else:
            return enter()
        if result is MISSING:
            self._too_costly.add(function.node)
        return NOT_HANDLED if result is MISSING else result

    def _enter(self, function: Function, args: Sequence[Any], kwargs: Table) -> Any:
        node = function.node
        undecided = len(self.guards) + len(self.loops)
        # A recursion whose end depends on something unknown would never end here.
        if self._is_generator(node) or any(n is node and depth < undecided for n, depth in self._stack):
            return NOT_HANDLED
        if len(self._stack) >= MAX_CALL_DEPTH:
            raise LimitError(f"calls are nested more than {MAX_CALL_DEPTH} deep")
        scope = Scope(function.closure.path, function.closure)
        scope.function = function
        self._bind(self.new(scope.names), function, [*function.bound, *args], kwargs)
        function.called = True
        self.entered.add(node)
        caller, line = self.scope, self.line
        self.scope, self.line = scope, node.lineno
        self._stack.append((node, undecided))
        try:
            if isinstance(node, ast.Lambda):
                return self.value(node.body)
            body = node.body
            outcome = self.until(("return",), lambda: self.block(body))
            return self.join(*outcome)
        finally:
            self._stack.pop()
            self.scope, self.line = caller, line

    def _is_generator(self, node: ast.AST) -> bool:
        if node not in self._generators:
            pending, found = list(ast.iter_child_nodes(node)), False
            while pending and not found:
                current = pending.pop()
                if isinstance(current, ast.Expr | ast.Assign):
                    found = isinstance(current.value, ast.Yield | ast.YieldFrom)
                elif not isinstance(current, ast.FunctionDef | ast.ClassDef | ast.expr):
                    pending.extend(ast.iter_child_nodes(current))
            self._generators[node] = found
        return self._generators[node]

    def _bind(self, names: Table, function: Function, args: list[Any], kwargs: Table) -> None:
        signature = function.node.args
        positional = [*signature.posonlyargs, *signature.args]
        exact = next((at for at, arg in enumerate(args) if is_run(arg)), len(args))
        rest = self.new(shallow_copy(kwargs))
        self.spend(len(positional))
        for at, parameter in enumerate([*positional, *signature.kwonlyargs]):
            name, where = parameter.arg, kwargs.positions.get(parameter.arg)
            default = function.defaults.get(name, MISSING)
            if default is MISSING:
                default = Parameter(name, function.position)
            if at < min(exact, len(positional)):
                value = args[at]
            elif exact < len(args) and at < len(positional) and name not in kwargs:
                value = Item(args[exact], at - exact, self.here())
            else:
                value = self.otherwise(self.keyword(kwargs, name), default)
                rest.pop(name, None)
            names.put(name, value, where)
        if signature.vararg:
            names[signature.vararg.arg] = tuple(args[min(exact, len(positional)) :])
        if signature.kwarg:
            names[signature.kwarg.arg] = rest

    def _instantiate(self, cls: Class, args: Sequence[Any], kwargs: Table) -> Any:
        if not self._is_plain_class(cls):
            for member in cls.attributes.values():
                is_member = isinstance(member, Namespace) and member.kind == "Enum" and len(args) == 1
                if is_member and self.compare("==", member.attributes["value"], args[0]) is True:
                    return member
            return NOT_HANDLED
        instance = self.instance_of(cls)
        if self.inherited((cls,), "__init__") is not MISSING:
            made = self.invoke(self.get_attribute(instance, "__init__"), args, kwargs)
            return NOT_HANDLED if isinstance(made, Call) else instance
        for at, name in enumerate(cls.fields or ()):
            value = args[at] if at < len(args) else self.keyword(kwargs, name)
            where = kwargs.positions.get(name) or cls.attributes.where(name)
            instance.attributes.put(name, self.otherwise(value, self._field_default(cls, name)), where)
        if self.inherited((cls,), "__post_init__") is not MISSING:
            self.invoke(self.get_attribute(instance, "__post_init__"), (), Table())
        return instance

    def instance_of(self, cls: Class) -> Namespace:
        instance = Namespace(cls.node.name, self.here(), cls)
        self.new(instance.attributes)
        return instance

    def _field_default(self, cls: Class, name: str) -> Any:
        default = self.inherited((cls,), name)
        if isinstance(default, Call) and default.name == "dataclasses.field":
            if "default_factory" in default.kwargs:
                return self.invoke(default.kwargs["default_factory"], (), Table())
            default = default.kwargs.get("default", MISSING)
        return (
            Unknown(f"the field `{name}` is given no value", self.here()) if default is MISSING else default
        )

    def _is_plain_class(self, cls: Any) -> bool:
        self.spend()
        if isinstance(cls, Class):
            return all(map(self._is_plain_class, cls.bases))
        cls = cls.owner if isinstance(cls, Item) else cls
        return isinstance(cls, Symbol) and cls.name in _PLAIN_BASES

    # Definitions

    def define_function(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        signature = node.args
        positional = [*signature.posonlyargs, *signature.args]
        pairs = [
            *zip(positional[len(positional) - len(signature.defaults) :], signature.defaults, strict=True),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.value(default) for name, default in pairs if default is not None}
        in_class = self.scope.parent is not None and "__qualname__" in self.scope.names
        function = Function(node, self.here(node), self.scope.parent if in_class else self.scope, defaults)
        for decorator in getattr(node, "decorator_list", ()):
            kind = _last_name(decorator).removeprefix("cached_")
            if kind in ("staticmethod", "classmethod", "property"):
                function.kind = kind
        if self.scope.module is self.entry and isinstance(node, ast.FunctionDef):
            self.functions[node] = function
        return function

    def define_class(self, node: ast.ClassDef) -> Class:
        module = self.scope.module.names.get("__name__")
        name = node.name if self.scope.module is self.entry else f"{module}.{node.name}"
        cls = Class(node, name, [self.value(base) for base in node.bases], self.here(node))
        outer = self.scope
        self.scope = Scope(outer.path, outer)
        self.scope.names = self.new(cls.attributes)
        cls.attributes["__qualname__"] = node.name
        try:
            self.block(node.body)
        finally:
            self.scope = outer
        bases = [base.name for base in cls.bases if isinstance(base, Symbol)]
        for key, member in cls.attributes.items():
            if isinstance(member, Function):
                member.owner = cls
            elif any(base.startswith("enum.") for base in bases) and not key.startswith("_"):
                cls.attributes[key] = entry = Namespace("Enum", cls.attributes.where(key), cls)
                entry.attributes.update(name=key, value=member)
        if "typing.NamedTuple" in bases or "dataclass" in map(_last_name, node.decorator_list):
            inherited = [name for base in cls.bases if isinstance(base, Class) for name in base.fields or ()]
            own = [
                s.target.id
                for s in node.body
                if isinstance(s, ast.AnnAssign) and isinstance(s.target, ast.Name)
            ]
            cls.fields = list(dict.fromkeys([*inherited, *own]))
        return cls


def _last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
