"""A parallel size is larger than the number of GPUs allows, and this release silently lowers it.

Up to 0.8, and in Megatron-DeepSpeed, the job runs with a different parallel layout than it states. Its
checkpoints have that layout too. Lower the parallel size, or use more GPUs.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import PP, TP, MegatronView, megatron_rule


@megatron_rule(
    "warning",
    example(f"{PP} 16 --num-layers 16", f"{PP} 8 --num-layers 16", release="0.8.0"),
    settings=(TP, PP),
)
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("degree-lowered")
