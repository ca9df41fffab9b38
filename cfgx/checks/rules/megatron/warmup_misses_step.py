"""Megatron-DeepSpeed's decay by tokens does not record where the warm-up ended.

With `--lr-decay-tokens`, the scheduler records the tokens of the warm-up only if a step ends exactly at the
end of the warm-up. Set the warm-up in tokens as well.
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
