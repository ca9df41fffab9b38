"""The sequence is longer than `--max-position-embeddings`.

Learned position embeddings have no row for the later tokens. Up to 0.19, Megatron asserts this for rotary
positions too. Raise `--max-position-embeddings` to the sequence length.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals

_POSITIONS = "--max-position-embeddings"
_LENGTHS = ("--seq-length", "--encoder-seq-length", "--decoder-seq-length")


@megatron_rule(
    "error",
    example("--seq-length 2048", f"--seq-length 2048 {_POSITIONS} 2048"),
    settings=(_POSITIONS, *_LENGTHS),
)
def check(view: MegatronView) -> Iterator[Problem]:
    for name in _LENGTHS:
        if view.stated(name) and view.count(name) > view.count(_POSITIONS):
            message = f"{view.said(name)} is above {view.said(_POSITIONS)}"
            hint = f"Raise {_POSITIONS} to {view[name]}."
            when = (
                megatron.ALWAYS
                if view["--position-embedding-type"] == "learned_absolute"
                else refusals.SEQUENCE_MUST_FIT_ROTARY_POSITIONS
            )
            if view.does(when):
                yield from view.refuse(message, hint, name, when=when)
            else:
                yield view.warn(message, hint, name)
