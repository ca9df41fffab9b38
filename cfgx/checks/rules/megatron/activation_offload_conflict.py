"""Activation offloading is combined with a setting that it does not support.

`--cpu-offloading-num-layers` offloads activations, not optimizer state. It works only without pipeline
parallelism and activation recomputation, and only for fewer layers than the model has.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of
from cfgx.checks.rules.megatron._view import PP, MegatronView, megatron_rule

_OFFLOAD = "--cpu-offloading-num-layers"
_EXCLUDES = (
    Pair(_OFFLOAD, f"{PP} >1"),
    Pair(_OFFLOAD, "--recompute-granularity"),
    Pair(_OFFLOAD, "--fine-grained-activation-offloading"),
)


@megatron_rule("error", example(f"{_OFFLOAD} 4 {PP} 2", f"{_OFFLOAD} 4"), settings=flags_of(_EXCLUDES))
def check(view: MegatronView) -> Iterator[Problem]:
    yield from excludes(view, _EXCLUDES)
    if view.count(_OFFLOAD) >= (layers := view.count("--num-layers")):
        message = f"{view.said(_OFFLOAD)} must be below {view.said('--num-layers')}"
        yield from view.refuse(message, f"Offload {layers - 1} layers at most.", _OFFLOAD)
