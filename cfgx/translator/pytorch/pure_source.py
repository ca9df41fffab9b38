"""A function of pure arithmetic as text that stands alone, so that a driver can compute with it."""

from __future__ import annotations

import ast
from typing import Any

from cfgx.syntax.python.values import MISSING, Function, Symbol, settle

_BUILTINS = frozenset({"abs", "float", "int", "max", "min", "next", "pow", "reversed", "round", "sum", "zip"})
_STATEMENTS = ast.FunctionDef | ast.Return | ast.If | ast.Assign | ast.AugAssign | ast.Expr
_OPERATIONS = ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp | ast.Call | ast.Subscript
_VALUES = ast.Name | ast.Constant | ast.Attribute | ast.Tuple | ast.List | ast.Slice
_SCOPES = ast.Lambda | ast.GeneratorExp | ast.ListComp | ast.arguments | ast.arg | ast.comprehension
_OPERATORS = ast.operator | ast.unaryop | ast.boolop | ast.cmpop | ast.expr_context
_NODES = _STATEMENTS | _OPERATIONS | _VALUES | _SCOPES | _OPERATORS


class _Impure(Exception):
    """The function does something other than compute with known numbers."""


def pure_source(function: Function) -> str | None:
    """Text that defines `factor` as `function`; None if it does anything but compute with known numbers."""
    definitions: dict[str, tuple[Any, str]] = {}
    try:
        _define("factor", function, definitions)
    except _Impure:
        return None
    return "\n".join(["import math", *(text for _, text in definitions.values())]) + "\n"


def _define(name: str, value: Any, definitions: dict[str, tuple[Any, str]]) -> None:
    if name in definitions:
        if definitions[name][0] is not value and definitions[name][0] != value:
            raise _Impure
    elif isinstance(value, Function):
        _define_function(name, value, definitions)
    elif isinstance(value, Symbol):
        if value.name not in (name, f"math.{name}") or not value.name.startswith("math"):
            raise _Impure
        definitions[name] = (value, "" if name == "math" else f"{name} = math.{name}")
    elif _is_numbers(plain := settle(value)):
        definitions[name] = (value, f"{name} = {plain!r}")
    else:
        raise _Impure


def _define_function(name: str, function: Function, definitions: dict[str, tuple[Any, str]]) -> None:
    node = function.node
    nodes = list(ast.walk(node))
    if function.bound or node.args.defaults or getattr(node, "decorator_list", None):
        raise _Impure
    if not all(isinstance(part, _NODES) for part in nodes):
        raise _Impure
    for part in nodes:
        if isinstance(part, ast.Attribute) and (
            ast.unparse(part.value) != "math" or part.attr.startswith("_")
        ):
            raise _Impure
    text = f"{name} = {ast.unparse(node)}" if isinstance(node, ast.Lambda) else ast.unparse(node)
    if isinstance(node, ast.FunctionDef) and node.name != name:
        text += f"\n{name} = {node.name}"
    definitions[name] = (function, text)
    names = [part for part in nodes if isinstance(part, ast.Name)]
    own = {part.id for part in names if isinstance(part.ctx, ast.Store)}
    own |= {part.arg for part in nodes if isinstance(part, ast.arg)}
    for free in dict.fromkeys(part.id for part in names if part.id not in own):
        value = function.closure.lookup(free)
        if free in _BUILTINS and (value is MISSING or value == Symbol(free)):
            continue
        _define(free, value, definitions)


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float) and abs(value) < float("inf")
