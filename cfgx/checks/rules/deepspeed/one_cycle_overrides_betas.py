"""The `OneCycle` scheduler overwrites the optimizer's `betas`.

Unless `cycle_momentum` is false, it cycles beta1 between `cycle_min_mom` and `cycle_max_mom`, and fixes beta2
at 0.99. Set `cycle_momentum` to false to keep your values.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, section

_ADAM = section("optimizer", "AdamW", betas=[0.9, 0.95])
_RATES = {"cycle_min_lr": 0.0001, "cycle_max_lr": 0.001}
_BETAS = "optimizer.params.betas"


@job_rule(
    "warning",
    configs(
        _ADAM | section("scheduler", "OneCycle", **_RATES),
        _ADAM | section("scheduler", "OneCycle", cycle_momentum=False, **_RATES),
    ),
    settings=("scheduler.params.OneCycle.cycle_momentum",),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    switch = "scheduler.params.cycle_momentum"
    if view.built("scheduler") != "OneCycle" or not (view.lacks(switch) or view.on(switch)):
        return
    betas = view.subject.plan.optimizer.beta2
    if betas not in (None, 0.99):
        message = f"OneCycle's cycle_momentum overwrites betas: beta2 becomes 0.99, not {betas}"
        yield Problem(
            message, view.where(_BETAS, "scheduler.type"), f"Set {switch} to false.", about=(_BETAS, switch)
        )
