"""The config gives neither `train_batch_size` nor `train_micro_batch_size_per_gpu`.

DeepSpeed needs one of the two, and `gradient_accumulation_steps` alone is not enough. Many callers add the
batch size themselves, so a config without its script is checked only when its release and world size are both
given.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, is_mentioned, on_config
from cfgx.checks.rules.deepspeed._examples import BATCH, LATEST, config
from cfgx.translator.ds_config.meaning import ACCUMULATION, MICRO, TOTAL


@job_rule(
    "error",
    Example("ds_config.json", config({ACCUMULATION: 2}), config(BATCH | {ACCUMULATION: 2}), LATEST, 2),
    settings=(TOTAL, MICRO),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if is_mentioned(view.subject, TOTAL, MICRO):
        return  # code that was not followed may set it
    if (
        view.is_whole
        and all(view.value(path) is None for path in (TOTAL, MICRO))
        and not view.on("elasticity.enabled")
    ):
        message = f"the config gives neither {TOTAL} nor {MICRO}"
        if ACCUMULATION in view.entries:
            message += f", and {ACCUMULATION} alone does not determine the batch size"
        yield Problem(
            message,
            view.where(TOTAL, MICRO, ACCUMULATION),
            f"Add {MICRO}.",
            about=(TOTAL, MICRO, ACCUMULATION),
        )
