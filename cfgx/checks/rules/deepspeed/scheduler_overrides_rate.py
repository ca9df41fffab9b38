"""The scheduler's `warmup_max_lr` replaces the optimizer's learning rate.

`WarmupLR` and `WarmupDecayLR` set the learning rate directly. If it is not set, `warmup_max_lr` is 0.001,
whatever the optimizer says. Only `WarmupLR`, since 0.17.2, takes the optimizer's learning rate instead. Set
both to the same value.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section
from cfgx.checks.rules.deepspeed._sections import client_optimizers
from cfgx.editing.changes import Set
from cfgx.frameworks.deepspeed import WARMUP_PEAK_IS_OPTIMIZER_RATE

_PEAK, _RATE = "scheduler.params.warmup_max_lr", "optimizer.params.lr"
_STEPS = {"total_num_steps": 5000, "warmup_type": "linear"}


@job_rule(
    "warning",
    configs(
        ADAMW | section("scheduler", "WarmupDecayLR", **_STEPS),
        ADAMW | section("scheduler", "WarmupDecayLR", warmup_max_lr=0.0001, **_STEPS),
    ),
    settings=("scheduler.params.WarmupLR.warmup_max_lr", "scheduler.params.WarmupDecayLR.warmup_max_lr"),
    fixable=True,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    kind = view.built("scheduler")
    if kind not in ("WarmupLR", "WarmupDecayLR"):
        return
    rate = _optimizer_rate(view)
    peak = (
        0.001
        if view.lacks(_PEAK) and (kind == "WarmupDecayLR" or not view.holds(WARMUP_PEAK_IS_OPTIMIZER_RATE))
        else view.number(_PEAK)
    )
    if (
        not isinstance(rate, int | float)
        or peak is None
        or rate in (0, peak, view.number("scheduler.params.warmup_min_lr"))
    ):
        return
    omitted = view.lacks(_PEAK)
    shown = f"not set, so it is {peak:g}" if omitted else f"{peak:g}"
    yield Problem(
        f"{_PEAK} is {shown}, and replaces the optimizer's lr of {rate:g}",
        view.where(_PEAK, "scheduler.type"),
        "Set both to the same value.",
        (Set(_PEAK, rate),) if omitted else (),
        about=(_PEAK, _RATE),
    )


def _optimizer_rate(view: DeepSpeedView) -> object:
    if view.built("optimizer"):
        return view.number(_RATE)
    calls = client_optimizers(view) if view.script else []
    return calls[0].argument(1, "lr") if len(calls) == 1 else None
