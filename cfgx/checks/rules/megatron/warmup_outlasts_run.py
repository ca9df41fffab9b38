"""The run ends before its warm-up does.

The learning rate then never reaches `--lr`. Shorten the warm-up. Note that `--lr-warmup-fraction` is a
fraction of the decay length, not of the run.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._schedule import FRACTION, lengths
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_JOB = f"--train-iters 2000 {FRACTION} 0.01"


@megatron_rule(
    "warning",
    example(f"{_JOB} --lr-decay-iters 320000", _JOB),
    settings=(FRACTION, "--lr-decay-iters"),
    in_front_ends=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    spans = lengths(view)
    if view.count(spans.run_flag) <= spans.warmup < view.count(spans.decay_flag):
        said = view.said(spans.warmup_flag)
        if spans.warmup_flag == FRACTION:
            said += f" of {view.said(spans.decay_flag)}, which is {spans.warmup:g},"
        message = f"the warm-up of {said} is longer than {view.said(spans.run_flag)}"
        yield view.warn(message, "Shorten the warm-up, unless this is only a trial.", spans.warmup_flag)
