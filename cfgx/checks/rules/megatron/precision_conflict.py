"""The flags and the DeepSpeed config set different precisions.

Megatron builds the model according to its flags, while DeepSpeed casts and scales according to its config.
Neither compares the two. Set the same precision in both.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule(
    "warning",
    deepspeed_example("--fp16", "", '"gradient_clipping": 1.0'),
    settings=("--fp16", "--bf16", "--deepspeed_config"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("precision-conflict")
