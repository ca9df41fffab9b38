"""Without a warm-up, the inverse square root schedule lowers the learning rate sharply at once.

The learning rate is divided by the square root of (samples seen / warm-up samples), and a missing warm-up
counts as one sample. After one step of 1,024 samples, the learning rate is 1/32 of `--lr`. Add a warm-up.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import holds
from cfgx.checks.rules.megatron._schedule import lengths
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_STYLE = "--lr-decay-style inverse-square-root"


@megatron_rule("warning", example(_STYLE, f"{_STYLE} --lr-warmup-iters 100"), settings=("--lr-decay-style",))
def check(view: MegatronView) -> Iterator[Problem]:
    if holds(view, _STYLE) and not view.stated("--lr-warmup-tokens") and (spans := lengths(view)).warmup == 0:
        message = (
            f"without {spans.warmup_flag}, {_STYLE} divides the learning rate by the square root of the "
            "number of samples seen"
        )
        yield view.warn(message, "Add a warm-up.", "--lr-decay-style")
