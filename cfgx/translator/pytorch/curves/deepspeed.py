"""The curves of DeepSpeed's schedulers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cfgx.base.values import Table
from cfgx.frameworks.behaviour import Behaviour
from cfgx.frameworks.deepspeed import (
    COSINE_STOPS_AT_END,
    SCHEDULER_SETS_FIRST_RATE,
    WARMUP_PEAK_IS_OPTIMIZER_RATE,
)
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.curves.curve import Curve


def _warm_up(curve: Curve) -> None:
    style = curve.arguments["warmup_type"]
    curve.draft.put(
        "schedule.warmup", compute(lambda name: "linear" if name == "linear" else "log", style.value), style
    )
    curve.fix({"schedule.warmup_start": 1})
    curve.derive(
        "schedule.warmup_end", "warmup_num_steps + 1", lambda steps: max(2, steps) + 1, "warmup_num_steps"
    )


def _has(curve: Curve, behaviour: Behaviour) -> bool:
    """By DeepSpeed's own release, which a job of another dialect may pin too."""
    return behaviour.holds_in(curve.draft.releases.get(behaviour.framework))


def _first_step_at(curve: Curve, rate: Any) -> None:
    if not _has(curve, SCHEDULER_SETS_FIRST_RATE):
        curve.fix({"schedule.first_lr": rate})


def _warmup_lr(curve: Curve) -> None:
    _warm_up(curve)
    _first_step_at(curve, curve.peak)
    curve.take("schedule.start_lr", "warmup_min_lr")
    peak = curve.arguments["warmup_max_lr"]
    if peak.value is None and not _has(curve, WARMUP_PEAK_IS_OPTIMIZER_RATE):
        peak.value = 0.001
    if peak.value is not None:
        curve.set_peak(peak, peak.value)
    curve.fix({"schedule.decay": "constant"})


def _warmup_decay_lr(curve: Curve) -> None:
    _warmup_lr(curve)
    curve.fix({"schedule.decay": "linear"})
    curve.take("schedule.min_lr", "warmup_min_lr")
    curve.derive(
        "schedule.decay_start", "warmup_num_steps + 1", lambda warm: max(2, warm) + 1, "warmup_num_steps"
    )
    curve.derive("schedule.decay_end", "total_num_steps + 1", lambda total: total + 1, "total_num_steps")


def _share_of_peak(curve: Curve, key: PlanKey, ratio: str) -> None:
    if curve.is_zero(ratio):
        curve.take(key, ratio)
    else:
        curve.derive(key, f"{ratio} x lr", lambda share, peak: share * peak, ratio, "lr")


def _warmup_cosine_lr(curve: Curve) -> None:
    _warm_up(curve)
    curve.fix({"schedule.decay": "cosine", "schedule.first_lr": 0})
    _first_step_at(curve, curve.peak)
    _share_of_peak(curve, "schedule.start_lr", "warmup_min_ratio")
    _share_of_peak(curve, "schedule.min_lr", "cos_min_ratio")
    curve.derive("schedule.decay_start", "warmup_num_steps", lambda warm: max(2, warm), "warmup_num_steps")
    curve.take("schedule.decay_end", "total_num_steps")
    if not _has(curve, COSINE_STOPS_AT_END):
        curve.fix({"schedule.runs_on": True})


def _one_cycle(curve: Curve) -> None:
    curve.set_peak(curve.arguments["cycle_max_lr"], curve.value("cycle_max_lr"))
    stairs = ("cycle_first_stair_count", "cycle_second_stair_count")
    if not all(map(curve.is_zero, stairs)) or not any(
        map(curve.is_zero, ("decay_step_size", "decay_lr_rate"))
    ):
        return curve.give_up("cfgx cannot translate OneCycle with stairs, or with a decay after the cycle")
    curve.arguments.ignore("off in this job", "decay_step_size", "decay_lr_rate", "decay_mom_rate", *stairs)
    curve.fix({"schedule.warmup": "linear", "schedule.warmup_start": 0, "schedule.decay": "linear"})
    curve.take("schedule.start_lr", "cycle_min_lr")
    curve.take("schedule.min_lr", "cycle_min_lr")
    curve.take("schedule.warmup_end", "cycle_first_step_size")
    curve.take("schedule.decay_start", "cycle_first_step_size")
    legs = ("cycle_first_step_size", "cycle_second_step_size")
    curve.derive(
        "schedule.decay_end", " + ".join(legs), lambda up, down: up + (up if down is None else down), *legs
    )
    return _cycled_momentum(curve, "cycle_min_mom", "cycle_max_mom")


def _cycled_momentum(curve: Curve, *bounds: str) -> None:
    switch = curve.arguments["cycle_momentum"]
    if curve.is_zero("cycle_momentum"):
        curve.draft.link("schedule.decay", switch)
        curve.arguments.ignore("momentum is not cycled", *bounds)
    else:
        curve.draft.mark(
            switch, "training", "the scheduler also cycles the momentum, which is not carried over"
        )


def _range_test(curve: Curve) -> None:
    curve.set_peak(curve.arguments["lr_range_test_min_lr"], curve.value("lr_range_test_min_lr"))
    if not curve.is_zero("lr_range_test_staircase"):
        return curve.give_up("cfgx cannot translate LRRangeTest with stairs")
    curve.draft.link("schedule.decay", curve.arguments["lr_range_test_staircase"])
    curve.fix(
        {
            "schedule.warmup": "none",
            "schedule.decay": "linear",
            "schedule.decay_start": 0,
            "schedule.runs_on": True,
        }
    )
    curve.take("schedule.decay_end", "lr_range_test_step_size")
    return curve.derive(
        "schedule.min_lr",
        "lr x (1 + step rate)",
        lambda low, rate: low * (1 + rate),
        "lr",
        "lr_range_test_step_rate",
    )


READERS: dict[str, Callable[[Curve], None]] = {
    "WarmupLR": _warmup_lr,
    "WarmupDecayLR": _warmup_decay_lr,
    "WarmupCosineLR": _warmup_cosine_lr,
    "OneCycle": _one_cycle,
    "LRRangeTest": _range_test,
}


def differs_from_latest(section: Table, release: str | None) -> bool:
    """Whether a config's `scheduler` section gives another curve in `release` than in the latest."""
    name, params = section.get("type"), section.get("params")
    if release is None or not isinstance(name, str) or name not in READERS:
        return False
    params = params if isinstance(params, Table) else Table()
    return _trial(name, params, release) != _trial(name, params, None)


def _trial(name: str, params: Table, release: str | None) -> tuple[object, object]:
    draft = Draft("deepspeed", {}, None)
    draft.release = release
    draft.put("optimizer.lr", 1.0)
    arguments = CallArguments(draft, name, "deepspeed", f"scheduler.params.{name}", params, release)
    READERS[name](Curve(draft, draft.state(name, name, None), arguments))
    return draft.plan.optimizer.lr, draft.plan.schedule
