"""`scheduler.type` names a class of torch, and DeepSpeed wraps the optimizer.

Under ZeRO, `fp16` or `bf16`, the section's scheduler is handed DeepSpeed's wrapper, and torch raises
`TypeError` as that is no `Optimizer`. Use one of DeepSpeed's schedulers, or pass `lr_scheduler` from the
script.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import STAGE, View, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section, zero
from cfgx.checks.rules.deepspeed._sections import torch_class


@job_rule(
    "error",
    configs(
        ADAMW | zero(2) | section("scheduler", "CosineAnnealingLR", T_max=5000),
        ADAMW | zero(2) | section("scheduler", "WarmupCosineLR", total_num_steps=5000, warmup_type="linear"),
    ),
    settings=("scheduler.type", STAGE),
)
@on_config
def check(view: View) -> Iterator[Problem]:
    wrapper = f"ZeRO stage {view.stage}" if view.stage else view.dtype if view.dtype != "fp32" else None
    if wrapper == "bf16" and not view.since("0.20.3"):
        return  # several releases left the optimizer bare here
    if wrapper and (borrowed := torch_class(view, "scheduler")):
        yield Problem(
            f"scheduler.type {borrowed.dest} is torch's, and refuses the optimizer that {wrapper} wraps",
            view.where("scheduler.type"),
            "Use WarmupCosineLR or WarmupDecayLR, or pass lr_scheduler to deepspeed.initialize.",
            severity=view.section_severity,
        )
