"""The curves of torch's schedulers, some of which ColossalAI's build on."""

from __future__ import annotations

from collections.abc import Callable

from cfgx.base.values import Unknown
from cfgx.translator.pytorch.curves.curve import Curve


def read_cosine(curve: Curve, length: str = "total_steps") -> None:
    curve.fix(
        {
            "schedule.warmup": "none",
            "schedule.decay": "cosine",
            "schedule.decay_start": 0,
            "schedule.runs_on": True,
        }
    )
    curve.take("schedule.decay_end", length)
    if curve.arguments.takes("eta_min"):
        curve.take("schedule.min_lr", "eta_min")
    else:
        curve.fix({"schedule.min_lr": 0})


def _polynomial(curve: Curve) -> None:
    curve.fix(
        {
            "schedule.warmup": "none",
            "schedule.decay": "polynomial",
            "schedule.decay_start": 0,
            "schedule.min_lr": 0,
        }
    )
    curve.take("schedule.decay_end", "total_iters")
    curve.take("schedule.power", "power")


def _linear(curve: Curve) -> None:
    start, end = curve.value("start_factor"), curve.value("end_factor")
    if end == 1 and not isinstance(end, Unknown):
        curve.fix({"schedule.warmup": "linear", "schedule.warmup_start": 0, "schedule.decay": "constant"})
        curve.derive(
            "schedule.start_lr",
            "start_factor x lr",
            lambda share, _, peak: share * peak,
            "start_factor",
            "end_factor",
            "lr",
        )
        curve.take("schedule.warmup_end", "total_iters")
    elif start == 1 and not isinstance(start, Unknown):
        curve.fix({"schedule.warmup": "none", "schedule.decay": "linear", "schedule.decay_start": 0})
        curve.derive(
            "schedule.min_lr",
            "end_factor x lr",
            lambda share, _, peak: share * peak,
            "end_factor",
            "start_factor",
            "lr",
        )
        curve.take("schedule.decay_end", "total_iters")
    else:
        curve.give_up("LinearLR neither starts nor ends at the optimizer's learning rate")


def read_milestones(curve: Curve) -> None:
    curve.fix({"schedule.warmup": "none", "schedule.decay": "milestones"})
    curve.take("schedule.milestones", "milestones")
    curve.take("schedule.gamma", "gamma")
    curve.arguments.ignore("this scheduler never reads it", "total_steps")


def read_exponential(curve: Curve) -> None:
    curve.fix(
        {
            "schedule.warmup": "none",
            "schedule.decay": "staircase",
            "schedule.decay_start": 0,
            "schedule.period": 1,
        }
    )
    curve.take("schedule.gamma", "gamma")
    curve.arguments.ignore("this scheduler never reads it", "total_steps")


def read_stairs(curve: Curve) -> None:
    read_exponential(curve)
    curve.take("schedule.period", "step_size")


READERS: dict[str, Callable[[Curve], None]] = {
    "CosineAnnealingLR": lambda curve: read_cosine(curve, "T_max"),
    "PolynomialLR": _polynomial,
    "LinearLR": _linear,
    "MultiStepLR": read_milestones,
    "StepLR": read_stairs,
    "ExponentialLR": read_exponential,
}
