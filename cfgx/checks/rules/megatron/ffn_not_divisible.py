"""The feed-forward size is not a multiple of the tensor parallel size.

Megatron's argument validation accepts it, but an assertion fails when the first linear layer is built. Change
one of the two sizes. This is based on the source code of the parallel linear layers.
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
from cfgx.checks.trials import offer

_FFN, _EXPERT_FFN, _EXPERT_TP = "--ffn-hidden-size", "--moe-ffn-hidden-size", "--expert-tensor-parallel-size"


@megatron_rule(
    "error", example(f"{TP} 4 {_FFN} 2050", f"{TP} 4 {_FFN} 2048"), settings=(_FFN, _EXPERT_FFN, TP)
)
def check(view: MegatronView) -> Iterator[Problem]:
    name, degree = _FFN, TP
    if view["--num-experts"]:
        if view.args.is_mds:
            return
        name = _EXPERT_FFN if view.stated(_EXPERT_FFN) else _FFN
        degree = _EXPERT_TP if view.stated(_EXPERT_TP) else TP
    width, ranks = view.count(name), view.count(degree)
    if width % ranks:
        message = f"{view.said(name)} is not a multiple of {view.said(degree)}"
        hint = offer(
            ("a feed-forward size of {}", view.multiple(name, ranks)),
            ("a parallel size of {}", view.dividing(degree, width)),
        )
        yield from view.refuse(message, hint, name)
