"""The `Lamb` optimizer is combined with a fixed loss scale.

DeepSpeed asserts that its Lamb runs with dynamic loss scaling. Set `fp16.loss_scale` to 0.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, section
from cfgx.frameworks.deepspeed import READS_DISABLED_PRECISION

_LAMB = section("optimizer", "Lamb", lr=0.001)


@job_rule(
    "error",
    configs(
        _LAMB | {"fp16": {"enabled": True, "loss_scale": 128}},
        _LAMB | {"fp16": {"enabled": True, "loss_scale": 0}},
    ),
    settings=("optimizer.type", "fp16.loss_scale"),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    is_read = view.dtype == "fp16" or view.holds(READS_DISABLED_PRECISION)
    if (view.text("optimizer.type") or "").lower() == "lamb" and is_read and view.number("fp16.loss_scale"):
        message = "fp16.loss_scale is fixed, but optimizer.type Lamb needs a dynamic loss scale"
        yield Problem(
            message,
            view.where("fp16.loss_scale"),
            "Set it to 0.",
            severity=view.section_severity,
            about=("fp16.loss_scale", "optimizer.type"),
        )
