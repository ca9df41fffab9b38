"""Virtual pipeline stages need a larger pipeline parallel size.

Interleaving needs at least two pipeline stages. It needs three before 0.8, and with
`--no-overlap-p2p-communication`. Use more stages, or turn interleaving off.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._stages import CHUNKS, LAYERS, LAYOUT, PER_CHUNK, extra_layers
from cfgx.checks.rules.megatron._view import PP, MegatronView, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals

_NO_OVERLAP = "--no-overlap-p2p-communication"


@megatron_rule(
    "error", example(f"{PER_CHUNK} 2", f"{PER_CHUNK} 2 {PP} 2"), settings=(PER_CHUNK, CHUNKS, PP, _NO_OVERLAP)
)
def check(view: MegatronView) -> Iterator[Problem]:
    name = view.args.first(PER_CHUNK, CHUNKS, LAYOUT)
    if not view[name] or (stages := view.count(PP)) > 2:
        return
    if name == LAYOUT:
        chunks = 2 if stages == 1 and "|" in view[name] else view.planned("parallel.chunks")
    elif name == PER_CHUNK:
        chunks = (view.count(LAYERS) + extra_layers(view)) // stages // view.count(name)
    else:
        chunks = view.count(name)
    overlaps = not view[_NO_OVERLAP]
    if stages == 2 and overlaps:
        when = refusals.INTERLEAVING_NEEDS_THREE_STAGES
    elif chunks == 1:
        when = refusals.ONE_CHUNK_COUNTS_AS_INTERLEAVING
    else:
        when = megatron.ALWAYS
    least = 2 if overlaps and not view.does(refusals.INTERLEAVING_NEEDS_THREE_STAGES) else 3
    cause = "" if overlaps else f" with {_NO_OVERLAP}"
    message = f"{view.spelled(name)}{cause} needs {PP} of {least} or more, not {stages}"
    yield from view.refuse(
        message, f"Use more pipeline stages, or remove {view.spelled(name)}.", name, when=when
    )
