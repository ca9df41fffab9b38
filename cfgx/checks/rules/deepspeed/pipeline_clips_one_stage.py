"""An fp32 pipeline without ZeRO clips by the gradient norm of its first stage only.

The other stages' gradients are not included in the norm, so `gradient_clipping` allows larger updates than
its value suggests. Use ZeRO stage 1, which computes the norm over all pipeline stages.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import LATEST, pipeline, zero
from cfgx.translator.ds_config.meaning import CLIPPING, STAGE

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript


@job_rule(
    "warning",
    Example("train.py", pipeline({CLIPPING: 0.5}), pipeline({CLIPPING: 0.5} | zero(1)), LATEST, 2),
    settings=(CLIPPING, STAGE),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    stages = view.subject.plan.parallel.pipeline or 1
    if (
        stages > 1
        and view.stage == 0
        and view.dtype == "fp32"
        and CLIPPING in view.entries
        and view.number(CLIPPING)
    ):
        message = (
            f"{CLIPPING} uses only the gradient norm of the first of {stages} pipeline stages in fp32 "
            "without ZeRO"
        )
        yield Problem(message, view.where(CLIPPING), "Use ZeRO stage 1.", about=(CLIPPING,))
