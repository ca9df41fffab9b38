"""`fp16.auto_cast` is on, although fp16 is not.

The engine still casts floating-point inputs to fp16, and a bf16 or fp32 model then fails in its first layer.
Token ids are not cast, so a model that takes only token ids runs. Remove `fp16.auto_cast`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs
from cfgx.frameworks.deepspeed import READS_DISABLED_PRECISION

_CAST = "fp16.auto_cast"


@job_rule(
    "warning",
    configs({"fp16": {"enabled": False, "auto_cast": True}}, {"fp16": {"enabled": False}}),
    settings=(_CAST, "fp16.enabled"),
    when=READS_DISABLED_PRECISION,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if view.dtype in ("bf16", "fp32") and view.on(_CAST):
        message = f"{_CAST} casts floating-point inputs to fp16, but the model is {view.dtype}"
        yield Problem(message, view.where(_CAST), "Remove it.", about=(_CAST,))
