"""`--initial-loss-scale` looks like an exponent, but Megatron uses it as the loss scale itself.

DeepSpeed's `initial_scale_power` 16 corresponds to 65536 here. A scale of 16 lets small fp16 gradients
underflow for thousands of steps, until it has grown. Give the scale, not the exponent.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_INITIAL = "--initial-loss-scale"


@megatron_rule(
    "warning",
    example(f"--fp16 {_INITIAL} 16", f"--fp16 {_INITIAL} 65536", without="--bf16"),
    settings=(_INITIAL,),
)
def check(view: MegatronView) -> Iterator[Problem]:
    used = view["--fp16"] and not view["--loss-scale"] and not view.stated("--deepspeed")
    if used and view.stated(_INITIAL) and view[_INITIAL] in range(8, 33):
        message = f"{view.said(_INITIAL)} is the loss scale itself, not an exponent of two"
        yield view.warn(message, f"Give {2 ** int(view[_INITIAL])} if you meant the exponent.", _INITIAL)
