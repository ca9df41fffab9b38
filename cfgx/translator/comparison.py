"""Where two jobs differ, by what they do and not by how they say it."""

from __future__ import annotations

import math
import sys
from itertools import pairwise
from operator import sub
from typing import Any, NamedTuple

from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import KEYS, Plan
from cfgx.schemas.plan_keys import NO_LIMIT, weight
from cfgx.schemas.section import Weight
from cfgx.translator.ledger import plain
from cfgx.translator.reading import Reading

RATE_TOLERANCE = 1e-6
"""Two schedules are the same where no step differs by more than this share of the peak."""
_PROBES = 200
_UNMODELLED = ("training", "model", "data")
_ENDLESS = 10_000_000


class Difference(NamedTuple):
    key: str
    left: Any
    right: Any
    weight: Weight
    certain: bool = True
    """False where one side is unknown, so that the two may or may not differ."""
    note: str = ""

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def compare(left: Reading, right: Reading) -> list[Difference]:
    found = []
    for key in KEYS:
        if key.startswith("schedule.") or not all(_matters(side.plan, key) for side in (left, right)):
            continue
        a, b = _value(left, key), _value(right, key)
        if left.is_unknown(key) != right.is_unknown(key) and (a is not None or b is not None):
            found.append(Difference(key, a, b, weight(key), certain=False))
        elif a is not None and b is not None and not _same(a, b):
            found.append(Difference(key, a, b, weight(key)))
    return found + _compare_lengths(left, right) + _compare_schedules(left, right)


def _value(reading: Reading, key: PlanKey) -> Any:
    """The value at `key`, with what a known architecture implies where it leaves the key out."""
    value, model = reading.plan.get(key), reading.plan.model
    if key == "optimizer.clip_norm" and value is not None and value >= NO_LIMIT:
        return 0.0
    if key == "optimizer.no_decay" and value == "names" and reading.plan.optimizer.no_decay_names == ():
        return "none"
    if key in reading.origins or model.activation is None:
        return value
    return model.implied(key.removeprefix("model.")) if key.startswith("model.") else value


def _matters(plan: Plan, key: PlanKey) -> bool:
    if key in ("optimizer.decay_mode", "optimizer.no_decay", "optimizer.no_decay_names"):
        return plan.optimizer.weight_decay != 0
    if key == "run.steps":
        return plan.run.steps is not None or plan.run.epochs is None
    return not key.startswith("model.") or plan.model.matters(key.removeprefix("model."))


def _same(a: Any, b: Any) -> bool:
    return math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) and isinstance(b, float) else bool(a == b)


def _compare_lengths(left: Reading, right: Reading) -> list[Difference]:
    runs = [side.plan.run for side in (left, right)]
    if [run.steps for run in runs].count(None) != 1 or not any(
        run.steps is None and run.epochs for run in runs
    ):
        return []
    a, b = (f"{run.epochs:g} epochs" if run.steps is None else f"{run.steps} steps" for run in runs)
    note = "one side counts epochs and the other steps; they agree for one size of data set only"
    return [Difference("run.steps", a, b, "training", note=note)]


def _compare_schedules(left: Reading, right: Reading) -> list[Difference]:
    a, b = describe_schedule(left.plan), describe_schedule(right.plan)
    unknown = [side.unknown_keys("schedule.") for side in (left, right)]
    if any(unknown):
        return [] if a == b and all(unknown) else [Difference("schedule", a, b, "training", certain=False)]
    step = first_different_step(left.plan, right.plan)
    if step is None:
        return []
    rates = " against ".join(f"{rate:.6g}" for rate in _rates(left.plan, right.plan, step))
    return [Difference("schedule", a, b, "training", note=f"step {step + 1} runs at {rates}")]


def first_different_step(left: Plan, right: Plan) -> int | None:
    """A step, from 0, at which two fully known schedules differ; None if they agree over the run.

    Between two corners both curves are smooth, so the steps at and between the corners decide.
    """
    lengths = [plan.run.steps for plan in (left, right) if plan.run.steps is not None]
    length = min(lengths, default=_ENDLESS)
    corners = {0, length}
    for plan in (left, right):
        corners.update(min(length, _step_at(plan, clock, length)) for clock in plan.schedule.corners())
    edges = sorted(corners)
    steps = {corner + offset for corner in edges for offset in range(-2, 4)}
    for low, high in pairwise(edges):
        steps.update(low + (high - low) * index // _PROBES for index in range(_PROBES))
    # A curve may lie above its own peak, as where that is 0.
    ends = (rate or 0 for plan in (left, right) for rate in (plan.schedule.min_lr, plan.schedule.start_lr))
    tolerance = RATE_TOLERANCE * max(*_peaks(left, right), *ends, sys.float_info.min)
    within = sorted(step for step in steps if 0 <= step < length)
    return next((step for step in within if abs(sub(*_rates(left, right, step))) > tolerance), None)


def _step_at(plan: Plan, clock: float, length: int) -> int:
    if not plan.batch.ramp:
        return max(0, int(clock))
    from bisect import bisect_left

    return bisect_left(range(length), clock, key=plan.clock)


def _peaks(left: Plan, right: Plan) -> list[float]:
    """An unknown peak stands at the other's, so that the shapes alone are compared."""
    stated = [plan.optimizer.lr for plan in (left, right)]
    fallback = next((peak for peak in stated if peak is not None), 1.0)
    return [fallback if peak is None else peak for peak in stated]


def _rates(left: Plan, right: Plan, step: int) -> list[float]:
    pairs = zip((left, right), _peaks(left, right), strict=True)
    return [plan.schedule.rate(plan.clock(step), peak) for plan, peak in pairs]


def describe_schedule(plan: Plan) -> str | None:
    """The curve in a few words; None where nothing of it is known."""
    schedule = plan.schedule
    if schedule.warmup is None and schedule.decay is None:
        return None
    unit = "step" if schedule.hold == 1 or schedule.hold is None else "epoch"
    parts = []
    if schedule.warmup != "none":
        parts.append(f"{schedule.warmup or '?'} warm-up to {unit} {_number(schedule.warmup_end)}")
    if schedule.decay == "milestones":
        parts.append(f"x{_number(schedule.gamma)} at {', '.join(map(_number, schedule.milestones or ()))}")
    elif schedule.decay == "staircase":
        parts.append(f"x{_number(schedule.gamma)} every {_number(schedule.period)} {unit}s")
    elif schedule.decay in ("constant", "inverse-sqrt", None):
        parts.append(schedule.decay or "?")
    else:
        parts.append(f"{schedule.decay} to {_number(schedule.min_lr or 0)} at {_number(schedule.decay_end)}")
    return ", ".join(parts)


def _number(value: float | None) -> str:
    return "?" if value is None else f"{value:.10g}"


def compare_unmodelled(left: Reading, right: Reading) -> list[Difference]:
    """The settings that affect training, have no key in the Plan, and are not the same on both sides."""
    a, b = (
        {setting.name: plain(setting.value) for setting in side.settings if setting.role in _UNMODELLED}
        for side in (left, right)
    )
    roles = {s.name: s.role for side in (left, right) for s in side.settings if s.role in _UNMODELLED}
    return [
        # Another framework may have the same in the code of its model or its data, out of sight.
        Difference(
            name,
            a.get(name, "not set"),
            b.get(name, "not set"),
            "model" if roles[name] == "model" else "training",
            roles[name] == "training" or left.dialect == right.dialect,
        )
        for name in {**a, **b}
        if name not in a or name not in b or a[name] != b[name]
    ]
