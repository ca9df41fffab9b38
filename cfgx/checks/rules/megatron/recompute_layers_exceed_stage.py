"""`--recompute-num-layers` counts more layers than a pipeline stage has.

The number is per stage, or per virtual stage. With `uniform` it is the size of each recomputed chunk, so a
large value keeps the most activations in memory at once, and older releases index past the last layer. To
recompute every layer, give 1.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import holds
from cfgx.checks.rules.megatron._view import PP, MegatronView, megatron_rule

_LAYERS = "--recompute-num-layers"
_FULL = f"{PP} 2 --recompute-granularity full --recompute-method uniform {_LAYERS}"


@megatron_rule("warning", example(f"{_FULL} 12", f"{_FULL} 1"), settings=(_LAYERS, "--recompute-method"))
def check(view: MegatronView) -> Iterator[Problem]:
    if not holds(view, "--recompute-granularity full & --recompute-method uniform"):
        return
    stages = view.count(PP) * view.planned("parallel.chunks")
    share, rest = divmod(view.count("--num-layers"), stages)
    if not rest and view.count(_LAYERS) > share:
        message = f"{view.said(_LAYERS)} is more than the {share} layers of a stage"
        yield view.warn(message, "Give 1 to recompute each layer on its own.", _LAYERS)
