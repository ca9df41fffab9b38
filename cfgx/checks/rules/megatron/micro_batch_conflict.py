"""The flags and the DeepSpeed config set different micro-batch sizes.

Megatron's data loader uses `--micro-batch-size`, and DeepSpeed derives the gradient accumulation steps from
its own value. The real global batch size then differs from the stated one. Set both to the same value.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule(
    "warning",
    deepspeed_example("--micro-batch-size 4", "", '"gradient_clipping": 1.0'),
    settings=("--micro-batch-size", "--deepspeed_config"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("micro-batch-conflict")
