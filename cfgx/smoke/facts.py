"""Comparing two sides at full size: the settings read back from the frameworks, and the schedules."""

from __future__ import annotations

import math

from cfgx.runtime.drivers.protocol import Facts, Result, schedule_points
from cfgx.smoke.results import FULL_SIZE, Difference

SCHEDULE_TOLERANCE = 1e-6  # of the peak rate
_PEAK_TOLERANCE = 0.05  # a warm-up of another shape may miss the peak by a step
_NO_LIMIT = 1e6  # where a framework cannot turn clipping off, a limit this high does it

_LAYOUT = (
    ("micro", "micro batch", "batch.micro"),
    ("accumulation", "accumulation", "batch.accumulation"),
    ("data", "data-parallel size", "parallel.data"),
    ("tensor", "tensor-parallel size", "parallel.tensor"),
    ("pipeline", "pipeline size", "parallel.pipeline"),
    ("stage", "sharding stage", "sharding.stage"),
    ("offload_optimizer", "optimizer offload", "offload.optimizer"),
    ("offload_parameters", "parameter offload", "offload.parameters"),
    ("recompute", "recompute", "recompute.mode"),
)


def _training(facts: Facts, with_optimizer: bool) -> dict[tuple[str, str], object]:
    clip = 0.0 if facts.clip_norm and facts.clip_norm >= _NO_LIMIT else facts.clip_norm
    values: dict[tuple[str, str], object] = {
        ("global batch", "batch.global"): facts.global_batch,
        ("precision", "precision.dtype"): facts.dtype,
        ("clipping", "optimizer.clip_norm"): clip,
        ("optimizer steps", "run.steps"): facts.steps,
    }
    if with_optimizer:
        beta1, beta2, *_ = [*(facts.betas or []), None, None]
        modes = {True: "decoupled", False: "coupled", None: None}
        values |= {
            ("optimizer", "optimizer.name"): facts.optimizer,
            ("weight decay", "optimizer.weight_decay"): facts.weight_decay,
            ("decay mode", "optimizer.decay_mode"): modes[facts.decoupled] if facts.weight_decay else None,
            ("beta1", "optimizer.beta1"): beta1,
            ("beta2", "optimizer.beta2"): beta2,
            ("epsilon", "optimizer.eps"): facts.eps,
            ("momentum", "optimizer.momentum"): facts.momentum if facts.optimizer != "adam" else None,
        }
    return values


def _differ(source: object, target: object) -> bool:
    if isinstance(source, (int, float)) and isinstance(target, (int, float)):
        return not math.isclose(source, target, rel_tol=1e-9)
    return source is not None and target is not None and source != target


def compare_facts(source: Facts, target: Facts) -> list[Difference]:
    with_optimizer = "optimizer" not in (*source.unknown, *target.unknown)
    theirs = _training(target, with_optimizer)
    found = [
        Difference(FULL_SIZE, quantity, None, ours, theirs[quantity, setting], setting)
        for (quantity, setting), ours in _training(source, with_optimizer).items()
        if _differ(ours, theirs[quantity, setting])
    ]
    for name, quantity, setting in _LAYOUT:
        before, after = getattr(source, name), getattr(target, name)
        difference = Difference(FULL_SIZE, quantity, None, before, after, setting, "layout")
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


def compare_schedules(source: Result, target: Result) -> list[Difference]:
    """The first step, of those that both sides have, at which the rates differ."""
    shorter, longer = sorted((source.horizon, target.horizon))
    points = [point for point in schedule_points(longer) if point <= shorter]
    ours, theirs = _rates_at(source, points), _rates_at(target, points)
    peaks = max(ours, default=0.0), max(theirs, default=0.0)
    limit = SCHEDULE_TOLERANCE * max(peaks)
    apart = [index for index, (a, b) in enumerate(zip(ours, theirs, strict=True)) if not abs(a - b) <= limit]
    if not apart:
        return []
    ratio = peaks[0] / peaks[1] if peaks[1] else 1.0
    scaled = all(abs(a - b * ratio) <= limit for a, b in zip(ours, theirs, strict=True))
    first = apart[0]
    detail = f"{len(apart):,} of {len(points):,} steps differ"
    setting = "optimizer.lr" if scaled else "schedule"
    values = ours[first], theirs[first]
    return [Difference(FULL_SIZE, "learning rate", points[first], *values, setting, detail=detail)]


def compare_peaks(source: Result, target: Result) -> list[Difference]:
    """For two schedules whose shapes may differ."""
    peaks = max(source.rates), max(target.rates)
    if math.isclose(*peaks, rel_tol=_PEAK_TOLERANCE):
        return []
    return [Difference(FULL_SIZE, "peak learning rate", None, *peaks, "optimizer.lr")]
