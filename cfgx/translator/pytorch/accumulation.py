"""Gradient accumulation as a script writes it by hand: a step under a counter, and a divided loss."""

from __future__ import annotations

from typing import Any

from cfgx.syntax.python.tracing import leaves, terms, undecided
from cfgx.syntax.python.values import Call, Carried, Guard, Item, LoopItem, Operation, render, same, settle
from cfgx.translator.arithmetic import compute

_HARMLESS_TESTS = ("isnan", "isinf", "isfinite", "plugin", "Plugin", "is not None", "is None")


def reads_counter(test: Any) -> bool:
    """Whether a test looks at a loop's counter."""
    return any(
        isinstance(part, Carried | LoopItem)
        or (isinstance(part, Item) and isinstance(part.owner, LoopItem) and part.key == 0)
        for part in terms(test)
    )


def period_of(guard: Guard) -> Any:
    """On every how-manieth pass a guard lets the code run."""
    test, taken = guard
    if isinstance(test, Operation):
        if test.op == "not":
            return period_of(Guard(test.operands[0], not taken))
        if test.op in ("and", "or"):
            periods = [period_of(Guard(part, taken)) for part in test.operands]
            gates = [period for period in periods if isinstance(period, int) and period > 1]
            # The other terms skip step 0, or flush the last batches of an epoch.
            if len(gates) == 1:
                return gates[0]
            modulos = [
                p for p, part in zip(periods, test.operands, strict=True) if any(map(_is_modulo, terms(part)))
            ]
            return modulos[0] if len(modulos) == 1 else compute(max, 1, *periods)
        period = _period_of_comparison(test, taken)
        if period is not None:
            return compute(lambda n: max(1, abs(int(n))), settle(period))
    if not reads_counter(test) and any(word in render(test) for word in _HARMLESS_TESTS):
        return 1
    return undecided("the optimizer's step", [test], getattr(test, "position", None))


def _is_modulo(value: Any) -> bool:
    return isinstance(value, Operation) and value.op == "%"


def _period_of_comparison(test: Operation, taken: bool) -> Any:
    if test.op == "%":
        return None if taken else test.operands[1]
    if test.op not in ("==", "!=", ">=", "<", ">") or len(test.operands) != 2:
        return None
    for left, right in (test.operands, test.operands[::-1]):
        if _is_modulo(left):
            zero = test.op == "==" if taken else test.op == "!=" or (test.op == ">" and right == 0)
            return left.operands[1] if zero else None
    left, right = test.operands
    if isinstance(left, Operation) and left.op == "+" and left.operands[1] == 1:
        counter = left.operands[0]
        resets = isinstance(counter, Carried) and any(
            leaf == 0 for leaf in leaves(counter.next) if isinstance(leaf, int)
        )
        if resets and test.op in (("==", ">=") if taken else ("!=", "<")):
            return right
    return None


def loss_divisor(earlier: list[Call], loss: Any, depth: int = 0) -> Any:
    """The number by which the script divides the loss before backward; symbolic if it is no constant."""
    loss = next(iter(leaves(loss)), None)
    inner: Any = None
    by: Any = 1
    if isinstance(loss, Operation) and loss.op == "/":
        inner, by = loss.operands
    elif isinstance(loss, Operation) and loss.op == "*" and len(loss.operands) == 2:
        inner, factor = sorted(loss.operands, key=lambda operand: isinstance(operand, int | float))
        by = 1 / factor if isinstance(factor, int | float) and factor > 0 else 1
    elif isinstance(loss, Call) and loss.method in ("div", "div_") and loss.args:
        inner, by = loss.owner, loss.args[0]
    elif isinstance(loss, Call) and loss.method in ("mean", "float", "to"):
        inner = loss.owner
    if inner is None:
        in_place = [c for c in earlier if c.method == "div_" and c.args and same(c.owner, loss)]
        return in_place[0].args[0] if in_place else 1
    if not isinstance(by, int | float) or depth > 4:
        return by
    rest = loss_divisor(earlier, inner, depth + 1)
    return by * rest if isinstance(rest, int | float) else by
