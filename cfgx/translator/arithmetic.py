"""The two products that every framework shares, solved for whichever factor a job leaves out.

world = data x tensor x pipeline x context, and global batch = micro x accumulation x data.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import WORLD_SIZE_INPUT
from cfgx.translator.draft import Draft

_MODEL_PARALLEL: tuple[PlanKey, ...] = ("parallel.tensor", "parallel.pipeline", "parallel.context")
_WORLD_FACTORS: tuple[PlanKey, ...] = ("parallel.data", *_MODEL_PARALLEL)
_BATCH_FACTORS: tuple[PlanKey, ...] = ("batch.micro", "batch.accumulation", "parallel.data")
_WORDS: dict[PlanKey, str] = {
    "batch.global": "global batch",
    "batch.micro": "micro batch",
    "parallel.world": "world size",
}


def compute(function: Callable[..., Any], *values: Any) -> Any:
    """`function(*values)`, or an Unknown where one of the values is unknown or they do not fit it."""
    unknown = first_unknown(values)
    if unknown is not None:
        return unknown
    try:
        return function(*values)
    except (ArithmeticError, AttributeError, TypeError, ValueError):
        return Unknown(f"cannot be computed from {', '.join(f'{value!r:.30}' for value in values)}")


def divisors(number: int) -> list[int]:
    """In rising order. They are complete up to 2**32; beyond it some in the middle are left out."""
    low = [size for size in range(1, min(math.isqrt(number), 2**16) + 1) if number % size == 0]
    return sorted({*low, *(number // size for size in low)})


def largest_divisor(number: int, limit: int) -> int:
    if limit > 0 and number % limit == 0:
        return limit
    return max((size for size in divisors(number) if size <= limit), default=1)


def solve_layout(draft: Draft) -> Any:
    """Fill in and return the data-parallel size. Call it once the model-parallel degrees are put."""
    for key in _MODEL_PARALLEL:
        if not draft.has(key):
            draft.put(key, 1)
    world = draft.get("parallel.world")
    if world is None:
        draft.put(
            "parallel.world",
            Unknown("the job does not say how many GPUs it runs on", inputs=(WORLD_SIZE_INPUT,)),
        )
    elif isinstance(world, Unknown) and WORLD_SIZE_INPUT not in world.inputs:
        draft.put("parallel.world", Unknown(world.reason, world.position, (WORLD_SIZE_INPUT,)))
    _solve(draft, "parallel.world", _WORLD_FACTORS, "world-not-divisible")
    return draft.get("parallel.data")


def solve_batch(draft: Draft) -> None:
    """Fill in the rest of both products. Call it once the batch keys that the job states are put."""
    solve_layout(draft)
    _solve(draft, "batch.global", _BATCH_FACTORS, "batch-not-divisible")
    solve_layout(draft)


def _solve(draft: Draft, total: PlanKey, factors: tuple[PlanKey, ...], code: str) -> None:
    values = {key: draft.get(key) for key in (total, *factors)}
    known = {key: value for key, value in values.items() if isinstance(value, int)}
    open_keys = [key for key in values if key not in known]
    known_factors = [key for key in factors if key in known]
    product = math.prod(known[key] for key in known_factors)
    spelled = " x ".join(f"{_word(key)} {known[key]}" for key in known_factors)
    if total in known and (known[total] % product if open_keys else known[total] != product):
        relation = "a multiple of" if open_keys else "equal to"
        message = f"{_word(total)} {known[total]} is not {relation} {spelled} = {product}"
        _refuse(draft, code, message, total, known[total], product, open_keys)
    elif open_keys == [total]:
        draft.put(total, product, how=spelled)
    elif len(open_keys) == 1:
        draft.put(open_keys[0], known[total] // product, how=f"{_word(total)} {known[total]} / ({spelled})")
    elif open_keys:
        unstated = [key for key in open_keys if values[key] is None]
        causes = [values[key] for key in open_keys]
        # Each product settles one key; any further key that nothing states has to be given.
        spare = _spare(unstated, total)
        if spare:
            causes.append(
                Unknown(f"the job states no {' and no '.join(map(_word, spare))}", inputs=tuple(spare))
            )
        for key in unstated:
            draft.put(key, first_unknown(reversed(causes)))


def _spare(unstated: list[PlanKey], total: PlanKey) -> list[PlanKey]:
    if total not in unstated:
        return unstated[:-1]
    return [key for key in unstated if key != total]


def _refuse(
    draft: Draft, code: str, message: str, total: PlanKey, value: int, product: int, open_keys: list[PlanKey]
) -> None:
    position: Position | None = draft.origins[total].position
    below = value // product * product
    nearest = [size for size in (below, below + product) if size] if open_keys else [product]
    hint = f"Use a {_word(total)} of {' or '.join(map(str, nearest))}."
    draft.report("error", code, message, position, hint)
    draft.consistent = False
    for key in open_keys:
        if not draft.has(key):
            draft.put(
                key, Unknown(message, position, (WORLD_SIZE_INPUT if total == "parallel.world" else total,))
            )


def _word(key: PlanKey) -> str:
    return _WORDS.get(key) or key.partition(".")[2]


def nearest_batches(batch: Any, rows: Any, count: Any) -> str:
    """The batches nearest to `batch` that split into `count` micro-batches of `rows`. Either may be None."""
    unit = rows or count
    if not isinstance(batch, int) or not isinstance(unit, int) or not isinstance(count, int | None):
        return "their product"
    if rows and count:
        return str(rows * count)
    below = batch // unit * unit
    return " or ".join(str(size) for size in (below, below + unit) if size)
