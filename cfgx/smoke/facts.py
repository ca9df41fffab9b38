"""Comparing two sides at full size: the settings read back from the frameworks, and the schedules."""

from __future__ import annotations

import math

from cfgx.runtime.drivers.protocol import Facts, Result, schedule_points
from cfgx.schemas.key_types import PlanKey, PlanSection
from cfgx.smoke import tolerances
from cfgx.smoke.results import FULL_SIZE, RunDifference

_NO_LIMIT = 1e6  # where a framework cannot turn clipping off, a limit this high does it

Values = dict[PlanKey, tuple[str, object]]
"""For each key of the Plan, what a verdict calls it, and what a framework reported."""


def layout_values(facts: Facts) -> Values:
    return {
        "batch.micro": ("micro batch", facts.micro),
        "batch.accumulation": ("accumulation", facts.accumulation),
        "parallel.data": ("data-parallel size", facts.data),
        "parallel.tensor": ("tensor-parallel size", facts.tensor),
        "parallel.pipeline": ("pipeline size", facts.pipeline),
        "sharding.stage": ("sharding stage", facts.stage),
        "offload.optimizer": ("optimizer offload", facts.offload_optimizer),
        "offload.parameters": ("parameter offload", facts.offload_parameters),
        "recompute.mode": ("recompute", facts.recompute),
    }


def _training_values(facts: Facts, with_optimizer: bool) -> Values:
    clip = 0.0 if facts.clip_norm and facts.clip_norm >= _NO_LIMIT else facts.clip_norm
    values: Values = {
        "batch.global": ("global batch", facts.global_batch),
        "precision.dtype": ("precision", facts.dtype),
        "optimizer.clip_norm": ("clipping", clip),
        "run.steps": ("optimizer steps", facts.steps),
    }
    if with_optimizer:
        beta1, beta2, *_ = [*(facts.betas or []), None, None]
        modes = {True: "decoupled", False: "coupled", None: None}
        values |= {
            "optimizer.name": ("optimizer", facts.optimizer),
            "optimizer.weight_decay": ("weight decay", facts.weight_decay),
            "optimizer.decay_mode": ("decay mode", modes[facts.decoupled] if facts.weight_decay else None),
            "optimizer.beta1": ("beta1", beta1),
            "optimizer.beta2": ("beta2", beta2),
            "optimizer.eps": ("epsilon", facts.eps),
            "optimizer.momentum": ("momentum", facts.momentum if facts.optimizer != "adam" else None),
        }
    return values


def _differ(source: object, target: object) -> bool:
    if isinstance(source, (int, float)) and isinstance(target, (int, float)):
        return not math.isclose(source, target, rel_tol=tolerances.SETTING)
    return source is not None and target is not None and source != target


def compare_facts(source: Facts, target: Facts) -> list[RunDifference]:
    with_optimizer = "optimizer" not in (*source.unknown, *target.unknown)
    theirs = _training_values(target, with_optimizer) | layout_values(target)
    found = [
        RunDifference(FULL_SIZE, quantity, None, ours, theirs[setting][1], setting)
        for setting, (quantity, ours) in _training_values(source, with_optimizer).items()
        if _differ(ours, theirs[setting][1])
    ]
    for setting, (quantity, before) in layout_values(source).items():
        after = theirs[setting][1]
        difference = RunDifference(FULL_SIZE, quantity, None, before, after, setting, "layout")
        if setting in target.idle and before and before != "none":
            found.append(difference._replace(effect="fails", detail="the target sets it, but to no effect"))
        elif (before, after) == ("full", "none"):  # a job that needed it will not fit without it
            found.append(difference._replace(effect="fails"))
        elif _differ(before, after):
            found.append(difference)
    return found


def _rates_at(full: Result, points: list[int]) -> list[float]:
    rates = full.rates
    if len(rates) == full.horizon:
        return [rates[point - 1] for point in points]
    return list(rates[: len(points)])  # sampled runs share their points


def compare_schedules(source: Result, target: Result) -> list[RunDifference]:
    """The first step, of those that both sides have, at which the rates differ."""
    shorter, longer = sorted((source.horizon, target.horizon))
    points = [point for point in schedule_points(longer) if point <= shorter]
    ours, theirs = _rates_at(source, points), _rates_at(target, points)
    peaks = max(ours, default=0.0), max(theirs, default=0.0)
    limit = tolerances.LEARNING_RATE * max(peaks)
    apart = [index for index, (a, b) in enumerate(zip(ours, theirs, strict=True)) if not abs(a - b) <= limit]
    if not apart:
        return []
    ratio = peaks[0] / peaks[1] if peaks[1] else 1.0
    scaled = all(abs(a - b * ratio) <= limit for a, b in zip(ours, theirs, strict=True))
    first = apart[0]
    detail = f"{len(apart):,} of {len(points):,} steps differ"
    setting: PlanKey | PlanSection = "optimizer.lr" if scaled else "schedule"
    values = ours[first], theirs[first]
    return [RunDifference(FULL_SIZE, "learning rate", points[first], *values, setting, detail=detail)]


def compare_peaks(source: Result, target: Result) -> list[RunDifference]:
    """For two schedules whose shapes may differ."""
    peaks = max(source.rates), max(target.rates)
    if math.isclose(*peaks, rel_tol=tolerances.PEAK_RATE):
        return []
    return [RunDifference(FULL_SIZE, "peak learning rate", None, *peaks, "optimizer.lr")]
