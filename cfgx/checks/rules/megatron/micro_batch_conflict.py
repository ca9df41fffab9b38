"""The flags and the DeepSpeed config name different micro batches.

Megatron's loader uses `--micro-batch-size`, and DeepSpeed derives the accumulation from its own value. The
real global batch is then not the stated one.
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
