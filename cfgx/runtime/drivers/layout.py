"""Choosing a miniature from what the frameworks said at full size. Standard library only."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .protocol import Facts, Miniature, Result

GLOBAL_BATCH = 8
STEPS = 6
MOST_RANKS = 8


@dataclass
class Shared:
    """What the two sides' miniatures have in common."""

    steps: int = STEPS
    first_step: int = 1
    stand_in_optimizer: bool = False
    stand_in_schedule: bool = False
    own_model: bool = False


def share(sides: Sequence[Result], unknown: Sequence[str] = ()) -> Shared:
    own_model = all(side.model and not side.model.problem for side in sides)
    return replace(_steps(sides, unknown), own_model=own_model)


def _steps(sides: Sequence[Result], unknown: Sequence[str]) -> Shared:
    unknown = [*unknown, *(name for side in sides if side.facts for name in side.facts.unknown)]
    if unknown:  # a schedule scales the optimizer's rate, so it goes when the optimizer does
        return Shared(stand_in_optimizer="optimizer" in unknown, stand_in_schedule=True)
    length = min((len(side.rates) for side in sides if side.horizon), default=0)
    if not length:
        return Shared()
    rates = next(side.rates for side in sides if side.horizon)[:length]
    return Shared(min(STEPS, length), _window(rates) + 1)


def _window(rates: Sequence[float]) -> int:
    """Where the rate is high, so that weights move, and changing, so that a scheduler out of step shows."""
    peak = max(rates)
    last = max(0, min(len(rates), 200_000) - STEPS)
    top = next((index for index, rate in enumerate(rates) if rate >= peak * (1 - 1e-9)), 0)
    start = min(max(0, top - STEPS + 3), last)
    for index in range(start, last + 1):
        window = rates[index : index + STEPS]
        if max(window) >= peak / 4 and max(window) - min(window) > 1e-5 * peak:
            return index
    return start


def fit(facts: Facts, shared: Shared, ranks: int = MOST_RANKS) -> Miniature:
    """An fp32 miniature on at most `ranks` ranks that keeps each kind of parallelism that it can."""
    tensor, pipeline = min(facts.tensor, 2), min(facts.pipeline, 2)
    data = 2 if facts.data != 1 and (facts.stage or tensor * pipeline < 4) else 1
    if data * tensor * pipeline > ranks:
        data = 1
    if tensor * pipeline > ranks:
        pipeline = 1
    if tensor > ranks:
        tensor = 1
    # A job without accumulation need not work with it, so it is not given any.
    micro = GLOBAL_BATCH // data if facts.accumulation == 1 and facts.pipeline == 1 else 2
    return Miniature(
        world=data * tensor * pipeline,
        tensor=tensor,
        pipeline=pipeline,
        micro=micro,
        accumulation=GLOBAL_BATCH // (data * micro),
        steps=shared.steps,
        first_step=shared.first_step,
        stand_in_optimizer=shared.stand_in_optimizer,
        stand_in_schedule=shared.stand_in_schedule,
        own_model=shared.own_model,
    )


def lost(facts: Facts, mini: Miniature) -> list[str]:
    """The kinds of parallelism that `mini` had to give up for want of ranks."""
    whole = fit(facts, Shared())
    return [kind for kind in ("data", "tensor", "pipeline") if getattr(mini, kind) < getattr(whole, kind)]


def precisions(facts: Facts, mini: Miniature) -> list[Miniature]:
    """fp32 for sharpness, then the job's own precision."""
    return [replace(mini, dtype=dtype) for dtype in dict.fromkeys(("fp32", facts.dtype))]
