"""The sequence cannot be split evenly across the ranks that share it.

Context parallelism splits it into two pieces for each rank. Sequence parallelism then splits each rank's
share across the tensor-parallel ranks, which fails only at the first step. Change the sequence length, or a
parallel size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import CP, TP, MegatronView, megatron_rule
from cfgx.checks.trials import offer

_LENGTH = "--seq-length"


@megatron_rule(
    "error",
    example(f"{CP} 4 {_LENGTH} 1020", f"{CP} 4 {_LENGTH} 1024"),
    settings=(_LENGTH, CP, "--sequence-parallel"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view.subject.plan.model.family != "gpt" or view.stated("--sft", "--max-seq-length-per-sample"):
        return
    length, context = view.count(_LENGTH), view.count(CP)
    tensor = view.count(TP) if view["--sequence-parallel"] else 1
    pieces = 2 * context if context > 1 else 1
    unit = math.lcm(pieces, context * tensor)
    if length % unit == 0:
        return
    hint = offer(("a sequence length of {}", view.multiple(_LENGTH, unit)))
    if length % pieces:
        yield from view.refuse(
            f"{view.said(_LENGTH)} is not a multiple of 2 x {view.said(CP)}", hint, _LENGTH
        )
    elif length % (context * tensor) and view.trains:
        ranks = view.said(TP) + (f" x {view.said(CP)}" if context > 1 else "")
        message = f"with --sequence-parallel, {view.said(_LENGTH)} must be a multiple of {ranks}"
        yield from view.refuse(message, hint, _LENGTH)
