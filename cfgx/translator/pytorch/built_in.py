"""For `--native`: the nearest of DeepSpeed's or ColossalAI's own scheduler classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.values import Table
from cfgx.schemas.keys import schema
from cfgx.schemas.plan import Plan
from cfgx.schemas.schedule import Schedule
from cfgx.translator.draft import Draft
from cfgx.translator.output import Output
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.curves import CURVES, Curve

if TYPE_CHECKING:
    from cfgx.translator.nearest_curve import Outline

_OWNER_PREFIXES = {"deepspeed": "scheduler.params.", "colossalai": ""}


class Scheduler(NamedTuple):
    name: str
    arguments: dict[str, Any]


def curve_of(output: Output, framework: str, scheduler: Scheduler) -> Schedule | None:
    """What cfgx would read from that scheduler; None if the target's release lacks it."""
    name, owner = scheduler.name, _OWNER_PREFIXES[framework] + scheduler.name
    key = schema(framework).get(owner)
    if key is None or not key.exists_in(output.release):
        return None
    trial, values = Draft(framework, {}, None), Table()
    trial.release = output.release
    trial.put("optimizer.lr", output.plan.optimizer.lr)
    values.update(scheduler.arguments)
    arguments = CallArguments(trial, name, framework, owner, values, output.release)
    CURVES[framework, name](Curve(trial, trial.state(name, name, None), arguments))
    return trial.plan.schedule


def choose_built_in(output: Output, framework: str, place: str) -> Scheduler | None:
    """Settle the schedule with the nearest one. None where the job's own curve has to be written.

    These schedulers count steps, while the schedule under a batch ramp counts samples.
    """
    from cfgx.translator.nearest_curve import nearest, outlines, settle_nearest

    plan = output.plan
    if output.reading.unknown_keys("schedule.") or plan.batch.ramp or not plan.optimizer.lr:
        return None
    offer = _of_deepspeed if framework == "deepspeed" else _of_colossalai
    candidates = (each for outline in outlines(plan) for each in offer(plan, outline))
    curves = [(each, curve) for each in candidates if (curve := curve_of(output, framework, each))]
    if not curves:
        return None
    scheduler, curve = nearest(plan, curves)
    settle_nearest(output, curve, f"{place}: {scheduler.name}")
    return scheduler


def share_of(rate: float | None, peak: float) -> float:
    return float(f"{(rate or 0) / peak:.12g}")


def _of_deepspeed(plan: Plan, outline: Outline) -> Iterator[Scheduler]:
    peak, shape = plan.optimizer.lr or 1, "log" if plan.schedule.warmup == "log" else "linear"
    # Each of them warms up for two steps at least.
    warm = {"warmup_num_steps": max(2, outline.warmup), "warmup_type": shape}
    whole = warm | {"total_num_steps": max(3, outline.end)}
    first = outline.first if outline.warmup else peak
    yield Scheduler("WarmupLR", {"warmup_min_lr": first, "warmup_max_lr": peak} | warm)
    for low in dict.fromkeys((outline.floor, outline.first)):  # it starts and ends at the same rate
        yield Scheduler("WarmupDecayLR", {"warmup_min_lr": low, "warmup_max_lr": peak} | whole)
    ratios = {"warmup_min_ratio": share_of(first, peak), "cos_min_ratio": share_of(outline.floor, peak)}
    yield Scheduler("WarmupCosineLR", ratios | whole)


def _of_colossalai(plan: Plan, outline: Outline) -> Iterator[Scheduler]:
    schedule, hold = plan.schedule, plan.schedule.hold or 1
    total = {"total_steps": outline.end}
    warm = total | {"warmup_steps": outline.warmup}
    if schedule.decay == "constant" and not outline.warmup:
        yield Scheduler("ExponentialLR", total | {"gamma": 1.0})
    if schedule.decay == "staircase":
        stair = {"step_size": max(1, round((schedule.period or 1) * hold)), "gamma": schedule.gamma}
        yield Scheduler("StepLR", total | stair)
    if schedule.milestones:
        marks = {"milestones": tuple(round(each * hold) for each in schedule.milestones)}
        yield Scheduler("MultiStepWarmupLR", warm | marks | {"gamma": schedule.gamma})
    if not outline.floor and outline.end >= (plan.run.steps or 0):  # past its end it turns negative
        yield Scheduler("LinearWarmupLR", warm)
    for power in dict.fromkeys((schedule.power or 1.0, 1.0, 2.0, 4.0)):
        yield Scheduler("PolynomialWarmupLR", warm | {"end_lr": outline.floor, "power": power})
    floor, falling = {"eta_min": outline.floor}, outline.end - outline.start
    if not outline.warmup:
        yield Scheduler("CosineAnnealingLR", total | floor)
    if falling > 1 and outline.start > outline.warmup:
        share = round((outline.start - outline.warmup + 0.5) / (outline.end - outline.warmup), 9)
        yield Scheduler("FlatAnnealingWarmupLR", warm | {"pct_start": share} | floor)
    elif falling > 1 and outline.warmup:
        yield Scheduler("CosineAnnealingWarmupLR", warm | floor)
