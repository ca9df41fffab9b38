"""The curves of ColossalAI's schedulers."""

from __future__ import annotations

import math
from collections.abc import Callable

from cfgx.base.values import Unknown
from cfgx.frameworks.colossalai import chained_cosine_overshoots
from cfgx.frameworks.torch import CHAINED_COSINE_OVERSHOOTS
from cfgx.translator.arithmetic import compute
from cfgx.translator.pytorch.curves.curve import Curve
from cfgx.translator.pytorch.curves.torch import read_cosine, read_exponential, read_milestones, read_stairs


def _warm_up(curve: Curve) -> None:
    curve.warm_up("warmup_steps", -1, "warmup_steps - 1", lambda steps: int(steps) - 1)
    curve.derive("schedule.decay_start", "warmup_steps", int, "warmup_steps")


def _linear_warmup(curve: Curve) -> None:
    curve.warm_up("warmup_steps", -1, "warmup_steps", lambda steps: steps)
    curve.fix({"schedule.decay": "linear", "schedule.min_lr": 0, "schedule.runs_on": True})
    curve.take("schedule.decay_start", "warmup_steps")
    curve.take("schedule.decay_end", "total_steps")


def _overshoot(curve: Curve) -> None:
    """On a recent torch, a cosine that ColossalAI chains behind another phase starts above the peak."""
    draft = curve.draft
    gain = compute(
        lambda start, end: 2 / (1 + math.cos(math.pi / (end - start))),
        draft.get("schedule.decay_start"),
        draft.get("schedule.decay_end"),
    )
    if isinstance(gain, Unknown) or gain - 1 < 1e-7:
        return
    torch_release = draft.releases.get("torch")
    overshoots = chained_cosine_overshoots(draft.releases.get("colossalai"), torch_release)
    if overshoots and torch_release is None and gain - 1 > 1e-4:
        message = (
            f"read for torch {CHAINED_COSINE_OVERSHOOTS.since} or later, on which {curve.arguments.label} "
            f"overshoots its peak learning rate by {gain - 1:.2%}"
        )
        draft.assume(message, curve.chosen.position, "Pin torch in requirements.txt if it is older.")
    if overshoots:
        curve.fix({"schedule.gain": gain})
    curve.needs_older_torch = not overshoots


def _cosine_warmup(curve: Curve) -> None:
    read_cosine(curve)
    _warm_up(curve)
    _overshoot(curve)


def _flat(curve: Curve) -> None:
    read_cosine(curve)
    curve.derive(
        "schedule.decay_start",
        "total_steps x pct_start",
        lambda total, share: int(total * share),
        "total_steps",
        "pct_start",
    )
    _overshoot(curve)


def _flat_warmup(curve: Curve) -> None:
    read_cosine(curve)
    _warm_up(curve)
    curve.derive(
        "schedule.decay_start",
        "warmup_steps + (total_steps - warmup_steps) x pct_start",
        lambda warm, total, share: warm + int((total - warm) * share),
        "warmup_steps",
        "total_steps",
        "pct_start",
    )
    _overshoot(curve)


def _polynomial(curve: Curve) -> None:
    curve.fix({"schedule.warmup": "none", "schedule.decay": "polynomial", "schedule.decay_start": 0})
    curve.take("schedule.decay_end", "total_steps")
    curve.take("schedule.min_lr", "end_lr")
    curve.take("schedule.power", "power")


def _polynomial_warmup(curve: Curve) -> None:
    _polynomial(curve)
    _warm_up(curve)


def _milestones_warmup(curve: Curve) -> None:
    read_milestones(curve)
    curve.warm_up("warmup_steps", -1, "warmup_steps - 1", lambda steps: steps - 1)
    curve.derive(
        "schedule.milestones",
        "the milestones from warmup_steps on",
        lambda marks, warm: [mark for mark in marks if mark >= warm],
        "milestones",
        "warmup_steps",
    )


READERS: dict[str, Callable[[Curve], None]] = {
    "LinearWarmupLR": _linear_warmup,
    "CosineAnnealingLR": read_cosine,
    "CosineAnnealingWarmupLR": _cosine_warmup,
    "FlatAnnealingLR": _flat,
    "FlatAnnealingWarmupLR": _flat_warmup,
    "PolynomialLR": _polynomial,
    "PolynomialWarmupLR": _polynomial_warmup,
    "MultiStepLR": read_milestones,
    "MultiStepWarmupLR": _milestones_warmup,
    "StepLR": read_stairs,
    "ExponentialLR": read_exponential,
}
