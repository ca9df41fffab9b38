"""For `--native`: which of a target's own curves is nearest to the job's, and by how much it misses."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import NamedTuple, TypeVar

from cfgx.schemas.plan import Plan
from cfgx.schemas.plan_keys import expand
from cfgx.schemas.schedule import Schedule
from cfgx.translator.comparison import first_different_step
from cfgx.translator.output import Output

Choice = TypeVar("Choice")
_PROBES = 32
_MOST_STAIRS = 1000
_UNKNOWN_LENGTH = 100_000
_NEIGHBOURS = (0, -1, 1)  # frameworks count their steps one apart


class Outline(NamedTuple):
    """Whole numbers for the arguments of a built-in scheduler, in the schedule's clock."""

    warmup: int
    start: int
    """Of the decay."""
    end: int
    first: float
    """The rate of the first step."""
    floor: float


class Gap(NamedTuple):
    size: float
    step: int
    """From 0."""


def outlines(plan: Plan) -> Iterator[Outline]:
    """The numbers that are worth trying, the most literal first."""
    schedule, peak, length = plan.schedule, _peak(plan), _length(plan)
    hold = schedule.hold or 1
    warmup = 0 if schedule.warmup == "none" else max(0, round((schedule.warmup_end or 0) * hold))
    start = round((schedule.decay_start or min(schedule.milestones or (0,))) * hold)
    ends = [(round(plan.clock(length)), schedule.rate(plan.clock(length), peak))]
    if schedule.decay_end is not None:
        ends.insert(0, (round(schedule.decay_end * hold), max(schedule.min_lr or 0, schedule.lowest_lr or 0)))
    first = min(peak, schedule.rate(0, peak)) if warmup else 0
    found = []
    for (end, floor), early, late in product(ends, _NEIGHBOURS if warmup else (0,), _NEIGHBOURS):
        warm, lowest = warmup + early, float(f"{min(peak, max(0, floor)):.12g}")
        last = max(end + late, warm + 1)
        found.append(Outline(warm, start if warm + 1 < start < last else warm, last, first, lowest))
    return iter(dict.fromkeys(found))


def nearest(plan: Plan, candidates: Iterable[tuple[Choice, Schedule]]) -> tuple[Choice, Schedule]:
    """The first candidate with the least area between its curve and the job's."""
    steps = _steps(plan, plan.schedule)
    widths = [after - step for step, after in pairwise([*steps, _length(plan)])]
    peak, clocks = _peak(plan), [plan.clock(step) for step in steps]
    wanted = [plan.schedule.rate(clock, peak) for clock in clocks]

    def area(candidate: tuple[Choice, Schedule]) -> float:
        rate = candidate[1].rate
        gaps = (abs(rate(clock, peak) - each) for clock, each in zip(clocks, wanted, strict=True))
        return round(sum(gap * width for gap, width in zip(gaps, widths, strict=True)) / peak, 9)

    return min(candidates, key=area)


def largest_gap(plan: Plan, other: Schedule) -> Gap:
    """Both curves are smooth between their corners, so the search closes in on the worst probe."""
    peak = _peak(plan)

    def size(step: int) -> float:
        clock = plan.clock(step)
        return abs(plan.schedule.rate(clock, peak) - other.rate(clock, peak))

    steps = sorted({*_steps(plan, plan.schedule, other), *_stairs(plan)})
    while True:
        worst = max(range(len(steps)), key=lambda index: size(steps[index]))
        low, high = steps[max(0, worst - 1)], steps[min(len(steps) - 1, worst + 1)]
        if high - low <= 2:
            return Gap(size(steps[worst]), steps[worst])
        steps = sorted({steps[worst], high, *_between(low, high)})


def settle_nearest(output: Output, written: Schedule, target: str) -> None:
    """Record that the curve `written` stands for the job's. `target` is where the output says it."""
    plan = output.plan
    output.exact("schedule", target)
    if first_different_step(plan, plan.model_copy(update={"schedule": written})) is None:
        return
    gap = largest_gap(plan, written)
    share = f"{100 * gap.size / _peak(plan):.3g}% of the peak learning rate"
    size = f"{gap.size:.3g} ({share})" if plan.optimizer.lr else share
    note = (
        f"the closest built-in schedule is used; the largest difference in learning rate is {size}, at "
        f"step {gap.step + 1}"
    )
    is_warming = plan.clock(gap.step) < (plan.schedule.warmup_end or 0) * (plan.schedule.hold or 1)
    output.changed("schedule.warmup" if is_warming else "schedule.decay", target, note)
    _refer_to_the_gap(output, written, target)


def _refer_to_the_gap(output: Output, written: Schedule, target: str) -> None:
    """One row tells of the gap. A number that has moved with it must not read as exact."""
    for key in expand("schedule"):
        moved = (output.plan.get(key) or 0) != (getattr(written, key.partition(".")[2]) or 0)
        if moved and output.outcomes[key].fate == "exact":
            output.equivalent(
                key, target, "it is as close as the built-in schedule allows; see the `changed` row"
            )


def settle_unmeasured(output: Output, target: str) -> None:
    """The same where a number of the job's curve is unknown, so that the user has to choose one."""
    note = (
        "only a built-in schedule can be used, and cfgx cannot measure the difference without the "
        "schedule's values"
    )
    output.changed("schedule.decay", target, note)


def _peak(plan: Plan) -> float:
    return plan.optimizer.lr or 1.0


def _length(plan: Plan) -> int:
    if plan.run.steps is not None:
        return max(1, plan.run.steps)
    if plan.schedule.decay_end is not None:
        return max(1, round(plan.schedule.decay_end * (plan.schedule.hold or 1)))
    return max(_UNKNOWN_LENGTH, round(2 * max(plan.schedule.corners(), default=0)))


def _steps(plan: Plan, *curves: Schedule) -> list[int]:
    """Those around the curves' corners, and probes between them."""
    length = _length(plan)
    clocks = (clock for curve in curves for clock in curve.corners())
    corners = sorted({0, length, *(bisect_left(range(length), clock, key=plan.clock) for clock in clocks)})
    steps = {corner + offset for corner in corners for offset in range(-3, 4)}
    for low, high in pairwise(corners):
        steps.update(_between(low, high))
    return sorted(step for step in steps if 0 <= step < length)


def _stairs(plan: Plan) -> list[int]:
    """The steps on both sides of each jump, for a curve that is held for a while."""
    schedule = plan.schedule
    width = round((schedule.period or 1) * (schedule.hold or 1))
    if width <= 1:
        return []
    first = round((schedule.decay_start or 0) * (schedule.hold or 1)) % width
    edges = range(first or width, _length(plan), width)
    return [edge - before for edge in edges[:: 1 + len(edges) // _MOST_STAIRS] for before in (0, 1)]


def _between(low: int, high: int) -> list[int]:
    return [low + (high - low) * index // _PROBES for index in range(_PROBES)]
