"""The learning rate decays to 0, although no flag asks for that.

`--lr-decay-style` defaults to `linear`, not to a constant learning rate, and `--min-lr` defaults to 0. Set
`--lr-decay-style` explicitly.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._schedule import lengths
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_STYLE = "--lr-decay-style"


@megatron_rule("warning", example("", f"{_STYLE} constant", without=_STYLE), settings=(_STYLE, "--min-lr"))
def check(view: MegatronView) -> Iterator[Problem]:
    aware = view.stated(_STYLE, "--min-lr", "--lr-decay-iters", "--lr-decay-samples", "--lr-decay-tokens")
    if not aware and not view.is_open and view.stated("--lr") and not view.job.is_wrapped:
        message = (
            f"{_STYLE} defaults to linear, so the learning rate falls to 0 over {lengths(view).run_flag}"
        )
        yield view.warn(
            message, f"Set {_STYLE} explicitly. Use constant to keep the learning rate unchanged.", "--lr"
        )
