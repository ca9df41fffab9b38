"""`fp16.initial_scale_power` is not set, and the pinned release then starts from a loss scale of 2^32.

The first updates overflow and are skipped until the scale has been halved often enough. Set it to 16, which
is the default since 0.8.0.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs
from cfgx.frameworks.deepspeed import HUGE_INITIAL_LOSS_SCALE

_POWER = "fp16.initial_scale_power"


@job_rule(
    "warning",
    configs(
        {"fp16": {"enabled": True}}, {"fp16": {"enabled": True, "initial_scale_power": 16}}, "deepspeed@0.7.7"
    ),
    settings=(_POWER,),
    when=HUGE_INITIAL_LOSS_SCALE,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if view.pinned and view.dtype == "fp16" and view.lacks(_POWER) and view.number("fp16.loss_scale") == 0:
        message = f"{_POWER} is not set, so {view.name} starts at 2^32 and skips its first updates"
        yield Problem(message, view.where("fp16"), "Set it to 16.", about=(_POWER,))
