"""`torch_adam` uses torch's default weight decay of 0.01.

DeepSpeed's own Adam classes default to no weight decay, so `torch_adam` changes training unless
`weight_decay` is set explicitly.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, section

_SWITCH, _DECAY = "optimizer.params.torch_adam", "optimizer.params.weight_decay"


@job_rule(
    "warning",
    configs(
        section("optimizer", "Adam", torch_adam=True),
        section("optimizer", "Adam", torch_adam=True, weight_decay=0),
    ),
    settings=("optimizer.params.Adam.torch_adam", "optimizer.params.AdamW.torch_adam"),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if (
        view.built("optimizer")
        and view.on(_SWITCH)
        and view.lacks(_DECAY)
        and view.subject.plan.optimizer.weight_decay == 0.01
    ):
        message = "weight_decay is not set, and torch_adam makes its default 0.01, not 0"
        yield Problem(message, view.where(_SWITCH), "Set weight_decay explicitly.", about=(_SWITCH, _DECAY))
