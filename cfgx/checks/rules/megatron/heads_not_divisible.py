"""The number of attention heads is not a multiple of the tensor parallel size.

Each rank holds whole heads, so the tensor parallel size must divide `--num-attention-heads`. Change one of
the two.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import (
    TP,
    MegatronView,
    megatron_rule,
)
from cfgx.checks.trials import divisors, offer, working

_HEADS = "--num-attention-heads"


@megatron_rule("error", example(f"{TP} 8", f"{TP} 4"), settings=(_HEADS, TP))
def check(view: MegatronView) -> Iterator[Problem]:
    heads, tensor = view.count(_HEADS), view.count(TP)
    if heads % tensor:
        name = view.spelled(view.args.first(TP, "--model-parallel-size"))
        message = f"{view.said(_HEADS)} is not a multiple of {name} {tensor}"
        hint = offer(
            ("a tensor parallel size of {}", working(view.subject, name, tensor, divisors(heads))),
            ("{} heads", view.multiple(_HEADS, tensor)),
        )
        yield from view.refuse(message, hint, _HEADS)
