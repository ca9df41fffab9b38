"""Neither the script nor the config gives DeepSpeed an optimizer.

ZeRO stages 1 and 2 do not start without one, even for evaluation. At the other stages `engine.step()` fails.
Pass `optimizer`, add an `optimizer` section, or use stage 0 or 3 for a model that is not trained.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LATEST, START, script, zero
from cfgx.translator.ds_config.meaning import STAGE

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript


@job_rule(
    "error",
    Example("train.py", script(zero(2), START), script(zero(2) | ADAMW, START), LATEST, 2),
    settings=("optimizer", STAGE),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if not view.is_untouched or view.client("optimizer") is not None or not view.lacks("optimizer.type"):
        return
    if script.is_setup_module and script.call is not None and "optimizer" in script.call.kwargs:
        return  # build_optimizer is left for the user to write
    lack = "the script does not pass one, and the config has no optimizer.type"
    steps = [call for call in script.engine_calls("step", "train_batch") if script.is_sure(call)]
    hint = "Pass optimizer to deepspeed.initialize, or add an optimizer section."
    if view.stage in (1, 2):
        message = f"{STAGE} {view.stage} needs an optimizer: {lack}"
        yield Problem(
            message,
            script.position,
            hint,
            severity="error" if steps else view.error_if_pinned,
            about=(STAGE, "optimizer.type"),
        )
    elif steps:
        yield Problem(
            f"engine.{steps[0].method}() needs an optimizer: {lack}",
            steps[0].position,
            hint,
            about=("optimizer.type",),
        )
