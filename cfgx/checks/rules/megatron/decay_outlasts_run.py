"""The run ends long before its learning rate has decayed.

This happens when the run is shortened but the decay length is not. The learning rate then stays near its
peak. Set the decay length to the length of the run. A job that loads a checkpoint, or a trial of under 1,000
steps, is not reported.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._schedule import lengths
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_TRIAL = 1000
_FACTOR = 3


@megatron_rule(
    "warning",
    example("--lr-decay-iters 320000", "--lr-decay-iters 10000"),
    settings=("--lr-decay-iters", "--lr-decay-samples"),
    in_front_ends=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    spans = lengths(view)
    if view["--lr-decay-style"] not in ("linear", "cosine") or view.stated("--lr-decay-tokens"):
        return
    if (view.stated("--load") and not view["--finetune"]) or view.planned("run.steps") < _TRIAL:
        return
    if view.count(spans.decay_flag) >= _FACTOR * (run := view.count(spans.run_flag)) > spans.warmup * _FACTOR:
        message = (
            f"{view.said(spans.decay_flag)} is much larger than {view.said(spans.run_flag)}, so the "
            "learning rate hardly decays"
        )
        yield view.warn(message, f"Give {spans.decay_flag} {run}, or remove the flag.", spans.decay_flag)
