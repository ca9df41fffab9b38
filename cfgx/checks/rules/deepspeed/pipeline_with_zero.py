"""A `PipelineModule` is combined with ZeRO stage 2 or 3.

The pipeline engine rejects both, even with a single pipeline stage. Use ZeRO stage 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import LATEST, pipeline, zero
from cfgx.translator.ds_config.meaning import STAGE

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript


@job_rule("error", Example("train.py", pipeline(zero(2)), pipeline(zero(1)), LATEST, 2), settings=(STAGE,))
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if script.is_pipeline and (view.stage or 0) > 1:
        message = f"{STAGE} is {view.stage}, but a PipelineModule runs only at stage 0 or 1"
        yield Problem(
            message,
            view.where(STAGE),
            "Use ZeRO stage 1.",
            severity="error" if view.is_untouched else "warning",
            about=(STAGE,),
        )
