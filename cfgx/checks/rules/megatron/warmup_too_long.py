"""The warm-up is not shorter than the decay length.

The decay length includes the warm-up, and defaults to the length of the run. So shortening a run for a test
often causes this error. The scheduler stops with an assertion that has no message, even for a constant
learning rate. Shorten the warm-up, or make the decay longer.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._schedule import FRACTION, lengths
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule(
    "error",
    example("--train-iters 50 --lr-warmup-iters 750", "--train-iters 50 --lr-warmup-iters 5"),
    settings=("--lr-warmup-iters", "--lr-warmup-samples", FRACTION, "--lr-decay-iters", "--lr-decay-samples"),
    in_front_ends=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    spans = lengths(view)
    if spans.warmup >= (decay := view.count(spans.decay_flag)):
        message = (
            f"{view.said(spans.warmup_flag)} must give a warm-up shorter than {view.said(spans.decay_flag)}"
        )
        limit = "below 1" if spans.warmup_flag == FRACTION else f"of {decay - 1} at most"
        hint = (
            f"Give a warm-up {limit}, or a longer --lr-decay-{spans.unit}, which defaults to the "
            "length of the run."
        )
        yield from view.refuse(message, hint, spans.warmup_flag)
