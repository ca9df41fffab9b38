"""The arithmetic that scripts hand to `expr`, `bc`, `awk` and `python -c`."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from cfgx.syntax.python_parser import parse_expression
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.text import Text, flat

_MAX_LENGTH = 300
_LARGEST = 10**40
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "min": min,
    "max": max,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
}
_NOT_A_NUMBER = (ArithmeticError, TypeError, ValueError, RecursionError, MemoryError)
_PYTHON_PRINT = r"(?:import math\s*[;\n]\s*)?print\((.*)\)"
_AWK_PRINT = r"""BEGIN\s*\{\s*(?:printf\s*"(%\.?\d?[df])(?:\\n)?"\s*,|print)([^;{}]*);?\s*\}"""


def _tree(shell: Expander, expression: str) -> ast.expr:
    if len(expression) > _MAX_LENGTH or not re.fullmatch(
        r"(?:[-+*/%().,\s\d]|e[-+\d]|\b[a-z]+\b)+", expression
    ):
        raise ValueError(expression)
    shell.budget.spend(len(expression) // 4)
    return _parsed(expression.strip())


def _parsed(expression: str) -> ast.expr:
    tree = parse_expression(expression)
    if tree is None:
        raise ValueError(expression)
    return tree


def _value(shell: Expander, node: ast.expr) -> Any:
    with shell.budget:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -_value(shell, operand)
            case ast.Call(function, arguments, []) if ast.unparse(function) in _FUNCTIONS:
                return _FUNCTIONS[ast.unparse(function)](*(_value(shell, argument) for argument in arguments))
            case ast.BinOp(first, symbol, second) if type(symbol) in _OPERATORS:
                left, right = _value(shell, first), _value(shell, second)
                if abs(left) < _LARGEST and (not isinstance(symbol, ast.Pow) or abs(right) < 128):
                    return _OPERATORS[type(symbol)](left, right)
    raise ValueError(node)


def python(shell: Expander, arguments: list[Text]) -> Text | None:
    match = (
        len(arguments) == 2
        and flat(arguments[0]) == "-c"
        and re.fullmatch(_PYTHON_PRINT, flat(arguments[1]).strip())
    )
    try:
        return shell.say(f"{_value(shell, _tree(shell, match[1]))}\n") if match else None
    except _NOT_A_NUMBER:
        return None


def awk(shell: Expander, arguments: list[Text]) -> Text | None:
    *options, program = [flat(argument).strip() for argument in arguments] or [""]
    if match := re.fullmatch(r"\{\s*print\s+(?:NF|\$([1-9]|NF))\s*;?\}", program):
        separator = re.fullmatch(r"(?:-F(\S))?", "".join(options))
        if not separator or shell.state.input is None:
            return None
        rows = [line.split(separator[1]) if line else [] for line in flat(shell.state.input).splitlines()]
        column = -1 if match[1] in (None, "NF") else int(match[1]) - 1
        cells = ("".join(row[column:][:1]) if match[1] else str(len(row)) for row in rows)
        return shell.say("".join(f"{cell}\n" for cell in cells))
    match = re.fullmatch(_AWK_PRINT, program[:_MAX_LENGTH])
    if not match or options or "%" in match[2]:
        return None
    try:
        number = _value(shell, _tree(shell, match[2].replace("^", "**")))
        return shell.say((match[1] or ("%d" if number == int(number) else "%.6g")) % number + "\n")
    except _NOT_A_NUMBER:
        return None


def expr(shell: Expander, arguments: list[Text]) -> Text | None:
    words = [flat(argument) for argument in arguments]
    if not words or not all(re.fullmatch(r"-?\d{1,18}|[-+*/%()<>]|[<>!]=", word) for word in words):
        return None
    spelt = " ".join(str(int(word)) if word[-1].isdigit() else word for word in words)
    return shell.from_number(shell.calculate(shell.say(spelt))) + shell.say("\n")


def bc(shell: Expander, arguments: list[Text]) -> Text | None:
    options = [flat(argument) for argument in arguments]
    match = re.fullmatch(
        r"(?:scale *= *(\d\d?) *[;\n])?([-+*/%^().<>=!\d\s]+);?", flat(shell.state.input or ()).strip()
    )
    if not match or options not in ([], ["-l"]) or len(match[2]) > _MAX_LENGTH:
        return None
    expression = match[2].replace("^", "**").strip()
    shell.budget.spend(len(expression) // 2)
    try:
        tree = _parsed(expression)
        units, digits = _decimal(shell, tree, expression, int(match[1] or 20 * len(options)))
    except _NOT_A_NUMBER:
        return None
    spelt = str(abs(units)).zfill(digits)
    spelt = f"{spelt[:-digits]}.{spelt[-digits:]}" if digits else spelt
    sign = "-" if units < 0 else ""
    return shell.say(f"{sign}{spelt if units else 0}\n")


def _decimal(shell: Expander, node: ast.expr, source: str, scale: int) -> tuple[int, int]:
    """An integer, and how many of its digits follow the point. bc cuts off; it never rounds."""
    with shell.budget:
        if isinstance(node, ast.Constant):
            whole, _, fraction = source[node.col_offset : node.end_col_offset].partition(".")
            return int(whole + fraction), len(fraction)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            units, digits = _decimal(shell, node.operand, source, scale)
            return -units, digits
        symbol: ast.AST
        if isinstance(node, ast.BinOp):
            symbol, sides = node.op, (node.left, node.right)
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            symbol, sides = node.ops[0], (node.left, node.comparators[0])
        else:
            raise ValueError(source)
        (left, a), (right, b) = (_decimal(shell, side, source, scale) for side in sides)
    most = max(a, b)
    wide_left, wide_right = left * 10 ** (most - a), right * 10 ** (most - b)
    name = type(symbol).__name__
    if name in ("Add", "Sub"):
        return _OPERATORS[type(symbol)](wide_left, wide_right), most
    if name in _COMPARISONS:
        return int(_COMPARISONS[name](wide_left, wide_right)), 0
    if name == "Mult":
        digits = min(a + b, max(scale, most))
        return _cut(left * right, 10 ** (a + b - digits)), digits
    if name == "Div":
        return _cut(wide_left * 10**scale, wide_right), scale
    if name == "Mod" and not scale and not most:
        return left - right * _cut(left, right), 0
    if name == "Pow" and not most and 0 <= right < 128 and abs(left) < _LARGEST:
        return left**right, 0
    raise ValueError(source)


def _cut(numerator: int, denominator: int) -> int:
    return abs(numerator) // abs(denominator) * (-1 if (numerator < 0) != (denominator < 0) else 1)


_COMPARISONS = {
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Eq": operator.eq,
    "NotEq": operator.ne,
}
