"""Python's operators on values that may be symbolic, within limits of size."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.syntax.python.values import (
    SPREAD,
    Call,
    Choice,
    Class,
    Comprehension,
    Function,
    Guard,
    Namespace,
    Operation,
    Symbol,
    Symbolic,
    same,
)

MAX_INTEGER_BITS = 4096
MAX_TEXT = 1_000_000
MAX_ITEMS = 100_000
MAX_LEAVES = 16

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "@": operator.matmul,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "neg": operator.neg,
    "pos": operator.pos,
    "~": operator.invert,
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, container: item in container,
}
SCALARS = (int, float, complex, str, bytes, type(None), PurePosixPath, range, slice, type(...))
PYTHON_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, NotImplementedError)

# Number types have two names in array libraries; any other two names of one module differ.
_SYNONYMS = {"half": "float16", "float": "float32", "double": "float64", "long": "int64", "int": "int32"}


class LimitError(Exception):
    """The code goes past a stated limit."""


def weight(value: Any) -> int | None:
    """How many values a plain value is made of; None where any of them is symbolic or unknown."""
    if isinstance(value, SCALARS):
        return _scalar_weight(value)
    total, pending = 0, [value]
    while pending:
        current = pending.pop()
        if isinstance(current, SCALARS):
            total += _scalar_weight(current)
        elif isinstance(current, dict | list | tuple | set) and not (
            isinstance(current, dict) and SPREAD in current
        ):
            total += 1
            pending.extend(current)
            if isinstance(current, dict):
                pending.extend(current.values())
        else:
            return None
        if total + len(pending) > 2 * MAX_ITEMS:
            raise LimitError(f"a value is made of more than {MAX_ITEMS:,} items")
    return total


def _scalar_weight(value: Any) -> int:
    if isinstance(value, int):
        return 1 + value.bit_length() // 64
    return 1 + len(value) // 64 if isinstance(value, str | bytes) else 1


def check_size(value: Any) -> Any:
    if isinstance(value, int):
        _check_bits(value.bit_length())
    elif isinstance(value, str | bytes | list | tuple):
        check_length(value, len(value))
    return value


def _check_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise LimitError(f"an integer has more than {MAX_INTEGER_BITS:,} bits")


def check_length(kind: Any, length: int) -> None:
    if isinstance(kind, str | bytes):
        if length > MAX_TEXT:
            raise LimitError(f"a string has more than {MAX_TEXT:,} characters")
    elif length > MAX_ITEMS:
        raise LimitError(f"a collection has more than {MAX_ITEMS:,} items")


def check_widths(template: str) -> None:
    """Refuse a format whose field widths ask for a huge string."""
    widths = re.findall(r"(?:^|[%:])[^\d%{}\n]{0,12}(\d*)\.?(\d*)", template)
    check_length("", sum(int(digits[:12]) for pair in widths for digits in pair if digits))


def calculate(op: str, operands: Sequence[Any]) -> Any:
    """Apply an arithmetic operator to plain operands. Raises what Python would."""
    left, right = operands[0], operands[-1]
    if isinstance(left, int) and isinstance(right, int):
        if op == "**" and abs(left) > 1:
            _check_bits((left.bit_length() - 1) * right)
        elif op == "<<" and left:
            _check_bits(right)
    elif op == "*":
        for sequence, times in ((left, right), (right, left)):
            if isinstance(sequence, str | bytes | list | tuple) and isinstance(times, int):
                check_length(sequence, len(sequence) * times)
    elif op == "%" and isinstance(left, str | bytes):
        if isinstance(left, bytes) or re.search(r"%[^a-zA-Z%]{0,12}\*", left):
            raise NotImplementedError
        check_widths(left[left.find("%") :])
        check_length("", left.count("%(") * 64 * (weight(right) or 0) // 8)
    return check_size(ARITHMETIC[op](*operands))


def residue(op: str, operands: Sequence[Any], position: Position) -> Any:
    """The result of an operation that cannot be worked out."""
    if not any(isinstance(operand, Symbolic) for operand in operands):
        unknown = first_unknown(operands)
        if unknown is not None:
            return unknown
    return Operation(op, operands, position)


def is_instance_of_library_class(value: Any) -> bool:
    return isinstance(value, Call) and (isinstance(value.callee, Class) or value.method[:1].isupper())


def equal(left: Any, right: Any) -> bool | None:
    """Whether two values, not both plain, are equal; None where that cannot be told."""
    if isinstance(left, Symbol) and isinstance(right, Symbol):
        (module, first), (other, second) = (side.name.rpartition(".")[::2] for side in (left, right))
        if module != other:
            return None
        return _SYNONYMS.get(first, first) == _SYNONYMS.get(second, second) if module else first == second
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        if other is None and (
            isinstance(one, Symbol | Comprehension | dict | list | tuple | set)
            or is_instance_of_library_class(one)
            or (isinstance(one, Operation) and one.op in ARITHMETIC)
        ):
            return False
        if isinstance(one, Function | Class | Namespace | dict | list | tuple) and isinstance(other, SCALARS):
            return False
    if isinstance(left, Namespace) and isinstance(right, Namespace) and left.kind == right.kind == "Enum":
        return False
    return None


def plain_truth(value: Any) -> bool | None:
    if isinstance(value, Namespace) and _has_own_truth(value.cls):
        return None
    if isinstance(value, Function | Class | Namespace):
        return True
    return None if isinstance(value, Symbolic | Unknown) else bool(value)


def _has_own_truth(cls: Any) -> bool:
    if not isinstance(cls, Class):
        return isinstance(cls, Symbol) and cls.name in ("int", "str", "enum.IntEnum")
    return "__bool__" in cls.attributes or "__len__" in cls.attributes or any(map(_has_own_truth, cls.bases))


def negate(value: Any) -> Any:
    if isinstance(value, Operation) and value.op == "not":
        return value.operands[0]
    return Operation("not", (value,), getattr(value, "position", None))


def guard(test: Any, taken: bool) -> Guard:
    while isinstance(test, Operation) and test.op == "not":
        test, taken = test.operands[0], not taken
    return Guard(test, taken)


def conditions(guards: Sequence[Guard]) -> list[Any]:
    return [test if taken else negate(test) for test, taken in guards]


def both(guards: Sequence[Guard]) -> Any:
    tests = conditions(guards)
    return tests[0] if len(tests) == 1 else Operation("and", tests, getattr(tests[0], "position", None))


def choose(condition: Any, yes: Any, no: Any, position: Position | None) -> Any:
    if isinstance(yes, Choice) and yes.condition is condition:
        yes = yes.alternatives[0]
    if isinstance(no, Choice) and no.condition is condition:
        no = no.alternatives[1]
    return yes if same(yes, no) else Choice(condition, (yes, no), position)


def is_small_choice(value: Any) -> bool:
    """Whether an operation is worth doing on each side of a Choice."""
    if not isinstance(value, Choice) or value.leaves > MAX_LEAVES:
        return False
    return any(
        is_small_choice(side)
        or not isinstance(side, Symbolic | Unknown | type(None))
        or isinstance(side, Function | Class | Namespace)
        for side in value.alternatives
    )
