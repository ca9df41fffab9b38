"""Arithmetic operators on any values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.syntax.python.branches import each_of, python_fault
from cfgx.syntax.python.budget import ITEMS_PER_STEP
from cfgx.syntax.python.heap import shallow_copy
from cfgx.syntax.python.items import update
from cfgx.syntax.python.operators import PYTHON_ERRORS, calculate, is_small_choice, residue
from cfgx.syntax.python.sequences import spliced
from cfgx.syntax.python.values import Comprehension, Symbolic

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def arithmetic(ev: Evaluator, op: str, *operands: Any) -> Any:
    left, right = operands[0], operands[-1]
    if any(map(is_small_choice, operands)) and not any(map(_is_opaque, operands)):
        return each_of(ev, operands, lambda picked: arithmetic(ev, op, *picked))
    if op == "|" and isinstance(left, dict) and isinstance(right, dict):
        merged = ev.heap.new(shallow_copy(left))
        update(ev, merged, right)
        return merged
    if op == "+" and isinstance(left, list | Comprehension) and isinstance(right, list | Comprehension):
        return ev.heap.new([*spliced(ev, left), *spliced(ev, right)])
    sequences = op in "+*" and all(isinstance(x, list | tuple | int) for x in operands)
    if not sequences and not all(map(ev.heap.is_plain, operands)):
        return residue(op, operands, ev.here())
    try:
        result = calculate(op, operands)
    except PYTHON_ERRORS as error:
        return python_fault(ev, error)
    if isinstance(result, str | tuple):
        ev.spend(len(result) // (ITEMS_PER_STEP * (16 if isinstance(result, str) else 1)))
    return ev.heap.new(result) if isinstance(result, list | set) else result


def _is_opaque(value: Any) -> bool:
    return isinstance(value, Symbolic) and not is_small_choice(value)
