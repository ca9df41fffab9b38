"""The hidden size is not a multiple of the number of attention heads.

Unless `--kv-channels` states the size of a head, that size is the hidden size divided by the number of heads,
which must be an integer. Change one of the two, or set `--kv-channels`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.checks.trials import offer

_HIDDEN, _HEADS = "--hidden-size", "--num-attention-heads"


@megatron_rule(
    "error", example(f"{_HIDDEN} 1024", f"{_HIDDEN} 1020"), settings=(_HIDDEN, _HEADS, "--kv-channels")
)
def check(view: MegatronView) -> Iterator[Problem]:
    hidden, heads = view.count(_HIDDEN), view.count(_HEADS)
    if hidden % heads and view["--kv-channels"] is None:
        message = f"{view.said(_HIDDEN)} is not a multiple of {view.said(_HEADS)}"
        hint = (
            offer(
                ("{} heads", view.dividing(_HEADS, hidden)),
                ("a hidden size of {}", view.multiple(_HIDDEN, heads)),
            )
            + " Or give --kv-channels."
        )
        yield from view.refuse(message, hint, _HIDDEN)
