"""The scheduler's `total_num_steps` is shorter than its warm-up, or shorter than the run.

DeepSpeed reports no error. The learning rate drops to its minimum as soon as the warm-up is over, or stays
there for the rest of the run. `warmup_num_steps` is 1,000 unless it is set, and both count optimizer steps.
Set `total_num_steps` to the length of the run, including the warm-up.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section

_TOTAL, _WARMUP = "scheduler.params.total_num_steps", "scheduler.params.warmup_num_steps"
_STEPS = {"total_num_steps": 500, "warmup_type": "linear"}


@job_rule(
    "warning",
    configs(
        ADAMW | section("scheduler", "WarmupCosineLR", **_STEPS),
        ADAMW | section("scheduler", "WarmupCosineLR", warmup_num_steps=50, **_STEPS),
    ),
    settings=(
        "scheduler.params.WarmupDecayLR.total_num_steps",
        "scheduler.params.WarmupCosineLR.total_num_steps",
    ),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    total, steps = view.number(_TOTAL), view.subject.plan.run.steps
    if view.built("scheduler") not in ("WarmupDecayLR", "WarmupCosineLR") or total is None:
        return
    warmup = 1000 if view.lacks(_WARMUP) else view.number(_WARMUP)
    if warmup is not None and total < warmup:
        message = (
            f"{_TOTAL} is {total}, less than warmup_num_steps {warmup}, so the learning rate drops at once "
            "and does not decay gradually"
        )
        yield Problem(
            message,
            view.where(_TOTAL),
            "Shorten the warm-up. The total number of steps includes it.",
            about=(_TOTAL, _WARMUP),
        )
    elif steps is not None and total < 0.9 * steps:
        message = (
            f"{_TOTAL} is {total}, but the run takes {steps} steps, so the remaining steps use the minimum "
            "learning rate"
        )
        yield Problem(message, view.where(_TOTAL), f"Set it to {steps}.", about=(_TOTAL,))
