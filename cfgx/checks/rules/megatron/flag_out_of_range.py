"""A number is outside the range that Megatron accepts.

Sizes must be positive, and so must the seed: Megatron rejects `--seed 0`. A dropout is a probability, so it
must be from 0 to 1.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_POSITIVE = (
    "--seed", "--micro-batch-size", "--global-batch-size", "--hidden-size", "--num-attention-heads",
    "--tensor-model-parallel-size", "--pipeline-model-parallel-size", "--context-parallel-size",
    "--num-layers-per-virtual-pipeline-stage", "--eval-micro-batch-size", "--eval-global-batch-size",
    "--num-dataset-builder-threads", "--moe-shared-expert-intermediate-size", "--moe-latent-size",
)  # fmt: skip
_POSITIVE_TO_TRAIN = ("--lr-decay-iters", "--lr-decay-samples", "--max-steps")
_NOT_NEGATIVE = ("--min-lr", "--weight-decay", "--start-weight-decay")
_SHARES = ("--hidden-dropout", "--attention-dropout")


@megatron_rule(
    "error",
    example("--seed 0", "--seed 1"),
    settings=(*_POSITIVE, *_POSITIVE_TO_TRAIN, *_NOT_NEGATIVE, *_SHARES),
)
def check(view: MegatronView) -> Iterator[Problem]:
    doubted = {problem.position for problem in view.subject.reported("invalid-value")}
    for flag in view.args.flags:
        name, value = flag.spelling, flag.value
        if isinstance(value, bool) or not isinstance(value, int | float):
            continue
        if name == "--weight-decay" and view.stated("--start-weight-decay"):
            continue
        if view.certainty() != "error" and flag.position in doubted:
            continue
        if value <= 0 and (name in _POSITIVE or (name in _POSITIVE_TO_TRAIN and view.trains)):
            yield from view.refuse(
                f"{flag.name} {value:g} is not positive", "Use a value of 1 or more.", name
            )
        elif value < 0 and name in _NOT_NEGATIVE and view.trains:
            yield from view.refuse(f"{flag.name} {value:g} is negative", "Use a value of 0 or more.", name)
        elif name in _SHARES and not 0 <= value <= 1:
            yield from view.refuse(
                f"{flag.name} {value:g} is not a probability", "Use a value from 0 to 1.", name
            )
