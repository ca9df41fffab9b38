"""`fp16` or `bf16` is used at ZeRO stage 0, whose optimizer wrappers have known bugs.

They take one empty optimizer step while the engine starts, which puts Adam's bias correction a step ahead. In
fp16 they also unscale gradients that were never scaled. Both bugs were seen on a CPU with the latest release.
Use stage 1, which has neither bug and needs less memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import BF16, configs, zero
from cfgx.frameworks.deepspeed import HALF_PRECISION_FAULTY_WITHOUT_ZERO
from cfgx.translator.ds_config.meaning import STAGE


@job_rule(
    "warning",
    configs(BF16, BF16 | zero(1)),
    settings=("fp16.enabled", "bf16.enabled", STAGE),
    when=HALF_PRECISION_FAULTY_WITHOUT_ZERO,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    plan = view.subject.plan
    if not view.pinned or view.stage != 0 or view.dtype not in ("fp16", "bf16"):
        return
    if view.dtype == "fp16":
        message = f"fp16 without ZeRO: {view.name} divides gradients by a loss scale that it never applied"
    elif plan.optimizer.name in (None, "adam") and (plan.parallel.pipeline or 1) == 1:
        message = f"16-bit training without ZeRO: {view.name} takes an empty optimizer step while it starts"
    else:
        return
    yield Problem(message, view.where(STAGE, f"{view.dtype}.enabled"), f"Set {STAGE} to 1.")
