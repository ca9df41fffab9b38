"""The layers of a pipeline stage cannot be split evenly into virtual stages.

`--num-layers-per-virtual-pipeline-stage` is the size of each virtual stage, and
`--num-virtual-stages-per-pipeline-rank` is their number. Either must divide the number of layers in one
pipeline stage.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._stages import CHUNKS, ENDS, LAYERS, PER_CHUNK, cuts_itself, extra_layers
from cfgx.checks.rules.megatron._view import PP, MegatronView, megatron_rule
from cfgx.checks.trials import offer
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals


@megatron_rule(
    "error",
    example(f"{PP} 4 {PER_CHUNK} 2", f"{PP} 4 {PER_CHUNK} 1"),
    settings=(PER_CHUNK, CHUNKS, LAYERS, PP),
)
def check(view: MegatronView) -> Iterator[Problem]:
    name = view.args.first(PER_CHUNK, CHUNKS)
    if not view.stated(name) or cuts_itself(view):
        return
    ends = [view.count(end) for end in ENDS if view.stated(end)]
    layers, middle = view.count(LAYERS) + extra_layers(view) - sum(ends), view.count(PP) - len(ends)
    shares = [*ends, *([layers // middle] if middle > 0 and layers > 0 and layers % middle == 0 else [])]
    size = view.count(name)
    if share := next((share for share in shares if share % size), None):
        message = (
            f"{view.said(name)} does not divide a stage's {share} layers ({view.said(LAYERS)}, "
            f"{view.said(PP)})"
        )
        # Earlier releases looked at the whole model only, and dropped what was left over.
        when = megatron.ALWAYS if view.count(LAYERS) % size else refusals.CHUNKS_MUST_DIVIDE_A_STAGE
        hint = offer((f"{view.spelled(name)} {{}}", view.dividing(name, share)))
        if view.does(when):
            yield from view.refuse(message, hint, name, when=when)
        else:
            yield view.warn(message, hint, name)
