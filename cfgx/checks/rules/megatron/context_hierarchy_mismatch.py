"""The levels of hierarchical context parallelism do not multiply to the context parallel size.

Each of `--hierarchical-context-parallel-sizes` is one level of the same group of ranks. Make their product
equal to `--context-parallel-size`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import CP, MegatronView, megatron_rule

_LEVELS = "--hierarchical-context-parallel-sizes"


@megatron_rule("error", example(f"{CP} 4 {_LEVELS} 2 4", f"{CP} 4 {_LEVELS} 2 2"), settings=(_LEVELS, CP))
def check(view: MegatronView) -> Iterator[Problem]:
    if view[_LEVELS] and (product := math.prod(view[_LEVELS])) != view.planned("parallel.context"):
        message = f"{view.said(_LEVELS)} multiplies to {product}, not to {view.said(CP)}"
        yield from view.refuse(message, "Change one of them so that they agree.", _LEVELS)
