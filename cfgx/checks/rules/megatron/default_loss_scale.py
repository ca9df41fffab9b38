"""A short fp16 run skips its first steps because of the default loss scale.

The scale starts at 2^32 and halves on each overflow, so about the first 15 steps are skipped. They still
count as iterations. Set a lower initial scale. Note that `--initial-loss-scale` is the scale itself, not an
exponent.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron

_INITIAL = "--initial-loss-scale"
_JOB = "--fp16 --train-iters 100"
_SHORT_RUN = 3000  # below this, the skipped steps are over half a percent of the run


@megatron_rule(
    "warning",
    example(_JOB, f"{_JOB} {_INITIAL} 65536", without="--bf16"),
    settings=(_INITIAL, "--fp16"),
    when=megatron.HAS_INITIAL_LOSS_SCALE,
)
def check(view: MegatronView) -> Iterator[Problem]:
    if not view["--fp16"] or view.stated(_INITIAL, "--loss-scale", "--deepspeed", "--load") or view.is_open:
        return
    if view.trains and (steps := view.planned("run.steps")) < _SHORT_RUN:
        message = f"{_INITIAL} defaults to 2^32, so overflows skip about the first 15 of {steps} steps"
        yield view.warn(message, f"Give {_INITIAL} 65536.", "--fp16")
