"""What each library's scheduler class computes, in the terms of the Plan's schedule."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cfgx.base.values import Unknown
from cfgx.schemas import releases
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import Arguments
from cfgx.translator.reading import Setting


class Curve:
    """Puts fields of the schedule from a scheduler's arguments, which may be unknown."""

    def __init__(self, draft: Draft, chosen: Setting, arguments: Arguments) -> None:
        self.draft, self.chosen, self.arguments = draft, chosen, arguments
        self.needs_older_torch = False  # torch 2.8 and later would draw another curve

    def value(self, name: str) -> Any:
        return self.arguments[name].value

    @property
    def peak(self) -> Any:
        return self.draft.get("optimizer.lr")

    def fix(self, **fields: Any) -> None:
        """Fields that the class itself decides."""
        for field, value in fields.items():
            self.draft.put(f"schedule.{field}", value, self.chosen)

    def take(self, field: str, name: str) -> None:
        self.draft.take(f"schedule.{field}", self.arguments[name])

    def derive(self, field: str, formula: str, function: Callable[..., Any], *names: str) -> None:
        """A field from arguments; the name `lr` stands for the optimizer's rate."""
        settings = [self.arguments[name] for name in names if name != "lr"]
        value = compute(function, *(self.peak if name == "lr" else self.value(name) for name in names))
        if isinstance(value, Unknown):
            value = Unknown(f"it is {formula}, and {value.reason}", value.position, value.inputs)
        self.draft.put(f"schedule.{field}", value, *settings, self.chosen, how=formula)

    def set_peak(self, setting: Setting, value: Any) -> None:
        """For a scheduler that overwrites the optimizer's own rate."""
        for other in self.draft.settings.values():
            if "optimizer.lr" in other.keys and other.value != value:
                other.keys.remove("optimizer.lr")
                other.note = "the scheduler sets the rate itself"
        self.draft.put("optimizer.lr", value, setting)

    def give_up(self, reason: str) -> None:
        unknown = Unknown(reason, self.chosen.position)
        for field in ("warmup", "decay"):
            self.draft.put(f"schedule.{field}", unknown, self.chosen, *self.arguments.stated.values())

    def is_zero(self, name: str) -> bool:
        value = self.value(name)
        return not isinstance(value, Unknown) and not value

    def warm_up(self, name: str, start: int, formula: str, end: Callable[[Any], Any]) -> None:
        """A linear warm-up from 0 whose length is the argument `name`."""
        if self.is_zero(name):
            self.draft.put("schedule.warmup", "none", self.arguments[name])
        else:
            self.fix(warmup="linear", warmup_start=start, start_lr=0)
            self.derive("warmup_end", formula, end, name)


def _deepspeed_warm_up(curve: Curve) -> None:
    style = curve.arguments["warmup_type"]
    curve.draft.put(
        "schedule.warmup", compute(lambda name: "linear" if name == "linear" else "log", style.value), style
    )
    curve.fix(warmup_start=1)
    curve.derive("warmup_end", "warmup_num_steps + 1", lambda steps: max(2, steps) + 1, "warmup_num_steps")


def _deepspeed_release(curve: Curve) -> str | None:
    return curve.draft.release if curve.draft.dialect == "deepspeed" else None


def _first_step_at(curve: Curve, rate: Any) -> None:
    """Before 0.15.3 a DeepSpeed scheduler left the first step at the optimizer's own rate."""
    if not releases.at_least("deepspeed", _deepspeed_release(curve), "0.15.3"):
        curve.fix(first_lr=rate)


def _warmup_lr(curve: Curve) -> None:
    _deepspeed_warm_up(curve)
    _first_step_at(curve, curve.peak)
    curve.take("start_lr", "warmup_min_lr")
    peak = curve.arguments["warmup_max_lr"]
    if peak.value is None and not releases.at_least("deepspeed", _deepspeed_release(curve), "0.17.2"):
        peak.value = 0.001
    if peak.value is not None:
        curve.set_peak(peak, peak.value)
    curve.fix(decay="constant")


def _warmup_decay_lr(curve: Curve) -> None:
    _warmup_lr(curve)
    curve.fix(decay="linear")
    curve.take("min_lr", "warmup_min_lr")
    steps = ("warmup_num_steps", "total_num_steps")
    curve.derive("decay_start", "warmup_num_steps + 1", lambda warm: max(2, warm) + 1, steps[0])
    curve.derive("decay_end", "total_num_steps + 1", lambda total: total + 1, steps[1])


def _warmup_cosine_lr(curve: Curve) -> None:
    _deepspeed_warm_up(curve)
    curve.fix(decay="cosine", first_lr=0)
    _first_step_at(curve, curve.peak)
    for field, ratio in (("start_lr", "warmup_min_ratio"), ("min_lr", "cos_min_ratio")):
        if curve.is_zero(ratio):
            curve.take(field, ratio)
        else:
            curve.derive(field, f"{ratio} x lr", lambda share, peak: share * peak, ratio, "lr")
    curve.derive("decay_start", "warmup_num_steps", lambda warm: max(2, warm), "warmup_num_steps")
    curve.take("decay_end", "total_num_steps")
    if not releases.at_least("deepspeed", _deepspeed_release(curve), "0.19.3"):
        curve.fix(runs_on=True)


def _one_cycle(curve: Curve) -> None:
    curve.set_peak(curve.arguments["cycle_max_lr"], curve.value("cycle_max_lr"))
    stairs = ("cycle_first_stair_count", "cycle_second_stair_count")
    if not all(map(curve.is_zero, stairs)) or not any(
        map(curve.is_zero, ("decay_step_size", "decay_lr_rate"))
    ):
        return curve.give_up("OneCycle with stairs, or with a decay after the cycle, has no general form")
    curve.arguments.ignore("off in this job", "decay_step_size", "decay_lr_rate", "decay_mom_rate", *stairs)
    curve.fix(warmup="linear", warmup_start=0, decay="linear")
    for field in ("start_lr", "min_lr"):
        curve.take(field, "cycle_min_lr")
    for field in ("warmup_end", "decay_start"):
        curve.take(field, "cycle_first_step_size")
    legs = ("cycle_first_step_size", "cycle_second_step_size")
    curve.derive("decay_end", " + ".join(legs), lambda up, down: up + (up if down is None else down), *legs)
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
        return curve.give_up("LRRangeTest with stairs has no general form")
    curve.draft.link("schedule.decay", curve.arguments["lr_range_test_staircase"])
    curve.fix(warmup="none", decay="linear", decay_start=0, runs_on=True)
    curve.take("decay_end", "lr_range_test_step_size")
    return curve.derive(
        "min_lr", "lr x (1 + step rate)", lambda low, rate: low * (1 + rate), "lr", "lr_range_test_step_rate"
    )


def _colossalai_warm_up(curve: Curve) -> None:
    curve.warm_up("warmup_steps", -1, "warmup_steps - 1", lambda steps: int(steps) - 1)
    curve.derive("decay_start", "warmup_steps", int, "warmup_steps")


def _linear_warmup(curve: Curve) -> None:
    curve.warm_up("warmup_steps", -1, "warmup_steps", lambda steps: steps)
    curve.fix(decay="linear", min_lr=0, runs_on=True)
    curve.take("decay_start", "warmup_steps")
    curve.take("decay_end", "total_steps")


def _cosine(curve: Curve, length: str = "total_steps") -> None:
    curve.fix(warmup="none", decay="cosine", decay_start=0, runs_on=True)
    curve.take("decay_end", length)
    if curve.arguments.takes("eta_min"):
        curve.take("min_lr", "eta_min")
    else:
        curve.fix(min_lr=0)


def _overshoot(curve: Curve) -> None:
    """From torch 2.8 on, a cosine that ColossalAI chains behind another phase starts above the peak."""
    draft = curve.draft
    gain = compute(
        lambda start, end: 2 / (1 + math.cos(math.pi / (end - start))),
        draft.get("schedule.decay_start"),
        draft.get("schedule.decay_end"),
    )
    if isinstance(gain, Unknown) or gain - 1 < 1e-7:
        return
    if draft.releases.get("torch") is not None:
        overshoots = releases.at_least("torch", draft.releases.get("torch"), "2.8")
    else:
        overshoots = releases.at_least(
            "colossalai", draft.release if draft.dialect.startswith("colossalai") else None, "0.5.0"
        )
        if overshoots and gain - 1 > 1e-4:
            message = (
                f"read for torch 2.8 or later, on which {curve.arguments.label} overshoots its peak by "
                f"{gain - 1:.2%}"
            )
            draft.assume(message, curve.chosen.position, "Pin torch in requirements.txt if it is older.")
    if overshoots:
        curve.fix(gain=gain)
    curve.needs_older_torch = not overshoots


def _cosine_warmup(curve: Curve) -> None:
    _cosine(curve)
    _colossalai_warm_up(curve)
    _overshoot(curve)


def _flat(curve: Curve) -> None:
    _cosine(curve)
    curve.derive(
        "decay_start",
        "total_steps x pct_start",
        lambda total, share: int(total * share),
        "total_steps",
        "pct_start",
    )
    _overshoot(curve)


def _flat_warmup(curve: Curve) -> None:
    _cosine(curve)
    _colossalai_warm_up(curve)
    curve.derive(
        "decay_start",
        "warmup_steps + (total_steps - warmup_steps) x pct_start",
        lambda warm, total, share: warm + int((total - warm) * share),
        *("warmup_steps", "total_steps", "pct_start"),
    )
    _overshoot(curve)


def _polynomial(curve: Curve) -> None:
    curve.fix(warmup="none", decay="polynomial", decay_start=0)
    for field, name in (("decay_end", "total_steps"), ("min_lr", "end_lr"), ("power", "power")):
        curve.take(field, name)


def _polynomial_warmup(curve: Curve) -> None:
    _polynomial(curve)
    _colossalai_warm_up(curve)


def _torch_polynomial(curve: Curve) -> None:
    curve.fix(warmup="none", decay="polynomial", decay_start=0, min_lr=0)
    curve.take("decay_end", "total_iters")
    curve.take("power", "power")


def _torch_linear(curve: Curve) -> None:
    start, end = curve.value("start_factor"), curve.value("end_factor")
    if end == 1 and not isinstance(end, Unknown):
        curve.fix(warmup="linear", warmup_start=0, decay="constant")
        curve.derive(
            "start_lr",
            "start_factor x lr",
            lambda share, _, peak: share * peak,
            "start_factor",
            "end_factor",
            "lr",
        )
        curve.take("warmup_end", "total_iters")
    elif start == 1 and not isinstance(start, Unknown):
        curve.fix(warmup="none", decay="linear", decay_start=0)
        curve.derive(
            "min_lr",
            "end_factor x lr",
            lambda share, _, peak: share * peak,
            "end_factor",
            "start_factor",
            "lr",
        )
        curve.take("decay_end", "total_iters")
    else:
        curve.give_up("LinearLR neither starts nor ends at the optimizer's rate")


def _milestones(curve: Curve) -> None:
    curve.fix(warmup="none", decay="milestones")
    curve.take("milestones", "milestones")
    curve.take("gamma", "gamma")
    curve.arguments.ignore("this scheduler never reads it", "total_steps")


def _milestones_warmup(curve: Curve) -> None:
    _milestones(curve)
    curve.warm_up("warmup_steps", -1, "warmup_steps - 1", lambda steps: steps - 1)
    curve.derive(
        "milestones",
        "the milestones from warmup_steps on",
        lambda marks, warm: [mark for mark in marks if mark >= warm],
        *("milestones", "warmup_steps"),
    )


def _exponential(curve: Curve) -> None:
    curve.fix(warmup="none", decay="staircase", decay_start=0, period=1)
    curve.take("gamma", "gamma")
    curve.arguments.ignore("this scheduler never reads it", "total_steps")


def _stairs(curve: Curve) -> None:
    _exponential(curve)
    curve.take("period", "step_size")


def _transformers(decay: str) -> Callable[[Curve], None]:
    def read(curve: Curve) -> None:
        curve.warm_up("num_warmup_steps", 0, "num_warmup_steps", lambda steps: steps)
        curve.fix(decay=decay)
        if decay == "constant":
            curve.arguments.ignore("a constant schedule never reads it", "num_training_steps")
            return
        curve.take("decay_start", "num_warmup_steps")
        curve.take("decay_end", "num_training_steps")
        curve.fix(min_lr=0)
        if decay == "polynomial":
            curve.draft.take("schedule.min_lr", curve.arguments.default("lr_end", 1e-7))
            curve.draft.take("schedule.power", curve.arguments.default("power", 1.0))
        if decay == "cosine":
            curve.arguments.default("num_cycles", 0.5)
            curve.fix(runs_on=True)
            if curve.value("num_cycles") != 0.5:
                names = ("num_warmup_steps", "num_training_steps", "num_cycles")
                formula = "the end of the first half cycle"
                curve.derive(
                    "decay_end",
                    formula,
                    lambda warm, total, cycles: warm + (total - warm) / (2 * cycles),
                    *names,
                )

    return read


def _constant(curve: Curve) -> None:
    curve.fix(warmup="none", decay="constant")
    curve.arguments.ignore("a constant schedule never reads it", "num_warmup_steps", "num_training_steps")


_TRANSFORMERS_NAMES = {
    "constant": _constant,
    "constant_with_warmup": _transformers("constant"),
    **{decay: _transformers(decay) for decay in ("linear", "cosine", "polynomial")},
}


def _by_name(curve: Curve) -> None:
    name = curve.value("name")
    if (
        not isinstance(name, str)
        or name not in _TRANSFORMERS_NAMES
        or not curve.is_zero("scheduler_specific_kwargs")
    ):
        return curve.give_up(
            name.reason if isinstance(name, Unknown) else f"the schedule {name!r} has no general form"
        )
    curve.draft.link("schedule.decay", curve.arguments["name"])
    return _TRANSFORMERS_NAMES[name](curve)


CURVES: dict[tuple[str, str], Callable[[Curve], None]] = {
    ("deepspeed", "WarmupLR"): _warmup_lr,
    ("deepspeed", "WarmupDecayLR"): _warmup_decay_lr,
    ("deepspeed", "WarmupCosineLR"): _warmup_cosine_lr,
    ("deepspeed", "OneCycle"): _one_cycle,
    ("deepspeed", "LRRangeTest"): _range_test,
    ("colossalai", "LinearWarmupLR"): _linear_warmup,
    ("colossalai", "CosineAnnealingLR"): _cosine,
    ("colossalai", "CosineAnnealingWarmupLR"): _cosine_warmup,
    ("colossalai", "FlatAnnealingLR"): _flat,
    ("colossalai", "FlatAnnealingWarmupLR"): _flat_warmup,
    ("colossalai", "PolynomialLR"): _polynomial,
    ("colossalai", "PolynomialWarmupLR"): _polynomial_warmup,
    ("colossalai", "MultiStepLR"): _milestones,
    ("colossalai", "MultiStepWarmupLR"): _milestones_warmup,
    ("colossalai", "StepLR"): _stairs,
    ("colossalai", "ExponentialLR"): _exponential,
    ("torch", "CosineAnnealingLR"): lambda curve: _cosine(curve, "T_max"),
    ("torch", "PolynomialLR"): _torch_polynomial,
    ("torch", "LinearLR"): _torch_linear,
    ("torch", "MultiStepLR"): _milestones,
    ("torch", "StepLR"): _stairs,
    ("torch", "ExponentialLR"): _exponential,
    ("transformers", "get_scheduler"): _by_name,
    ("transformers", "get_constant_schedule"): _constant,
    ("transformers", "get_constant_schedule_with_warmup"): _transformers("constant"),
    ("transformers", "get_linear_schedule_with_warmup"): _transformers("linear"),
    ("transformers", "get_cosine_schedule_with_warmup"): _transformers("cosine"),
    ("transformers", "get_polynomial_decay_schedule_with_warmup"): _transformers("polynomial"),
}
