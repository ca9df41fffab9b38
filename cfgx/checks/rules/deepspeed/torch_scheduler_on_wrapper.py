"""A scheduler of torch is built on the optimizer that DeepSpeed has wrapped.

Under ZeRO, `fp16` or `bf16`, both the `scheduler` section and code that uses the optimizer that
`deepspeed.initialize` returns get DeepSpeed's wrapper. torch raises `TypeError`, because the wrapper is not
an `Optimizer`. Use one of DeepSpeed's schedulers, or build the scheduler first and pass it as `lr_scheduler`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section, zero
from cfgx.checks.rules.deepspeed._sections import own_schedulers, torch_class
from cfgx.frameworks.deepspeed import WRAPS_BF16_OPTIMIZER
from cfgx.translator.ds_config.meaning import STAGE


@job_rule(
    "error",
    configs(
        ADAMW | zero(2) | section("scheduler", "CosineAnnealingLR", T_max=5000),
        ADAMW | zero(2) | section("scheduler", "WarmupCosineLR", total_num_steps=5000, warmup_type="linear"),
    ),
    settings=("scheduler.type", STAGE),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    wrapper = f"ZeRO stage {view.stage}" if view.stage else view.dtype
    if wrapper in (None, "fp32") or (
        wrapper == "bf16" and not (view.pinned and view.holds(WRAPS_BF16_OPTIMIZER))
    ):
        return
    hint = "Use WarmupCosineLR or WarmupDecayLR, or pass lr_scheduler to deepspeed.initialize."
    refusal = f"is a torch scheduler, and rejects the optimizer that {wrapper} wraps"
    if borrowed := torch_class(view, "scheduler"):
        message = f"scheduler.type {borrowed.dest} {refusal}"
        yield Problem(
            message,
            view.where("scheduler.type"),
            hint,
            severity=view.section_severity,
            about=("scheduler.type",),
        )
    if view.script is None or not view.is_untouched:
        return
    from cfgx.syntax.python.values import Item
    from cfgx.translator.deepspeed.script import OPTIMIZER

    for call in own_schedulers(view.script):
        optimizer = call.argument(0, "optimizer")
        if isinstance(optimizer, Item) and view.script.is_returned(optimizer, OPTIMIZER):
            message = f"the lr_scheduler {call.method} {refusal}"
            yield Problem(
                message, call.position, hint, severity="error" if view.script.is_sure(call) else "warning"
            )
