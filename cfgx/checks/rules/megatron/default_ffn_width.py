"""`--swiglu` has a default feed-forward size that differs from Llama's.

Megatron rounds 8/3 of the hidden size down to a multiple of 64, and Llama rounds it up to a multiple of 256.
For a hidden size of 4096 that is 10880 instead of 11008, so converted weights do not load. Set
`--ffn-hidden-size` explicitly.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_FFN = "--ffn-hidden-size"
_JOB = "--swiglu --hidden-size 4096 --num-attention-heads 32"


@megatron_rule("warning", example(_JOB, f"{_JOB} {_FFN} 11008"), settings=("--swiglu", _FFN))
def check(view: MegatronView) -> Iterator[Problem]:
    if view["--swiglu"] and not view.stated(_FFN) and not view.is_open and not view.has_own_parser:
        ours, llama = view.planned("model.ffn"), -(-(8 * view.count("--hidden-size") // 3) // 256) * 256
        if ours != llama:
            message = f"with --swiglu, {_FFN} defaults to {ours}, while Llama has {llama}"
            yield view.warn(message, f"Set {_FFN} explicitly.", "--swiglu")
