"""Megatron-DeepSpeed's decay by tokens never learns where the warm-up ended.

With `--lr-decay-tokens`, the scheduler notes the tokens of the warm-up only on a step that ends it exactly.
State the warm-up in tokens as well.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_JOB = "--lr-decay-tokens 600000000"


@megatron_rule(
    "warning",
    deepspeed_example(_JOB, f"{_JOB} --lr-warmup-tokens 6000000", '"gradient_clipping": 1.0'),
    settings=("--lr-decay-tokens", "--lr-warmup-tokens"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("warmup-misses-step")
