"""Virtual pipeline stages need a deeper pipeline.

Interleaving needs at least two stages. It needs three before 0.8, and with
`--no-overlap-p2p-communication`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._stages import CHUNKS, LAYERS, LAYOUT, PER_CHUNK, extra_layers
from cfgx.checks.rules.megatron._view import EVERY, PP, View, megatron_rule

_NO_OVERLAP = "--no-overlap-p2p-communication"


@megatron_rule(
    "error", example(f"{PER_CHUNK} 2", f"{PER_CHUNK} 2 {PP} 2"), settings=(PER_CHUNK, CHUNKS, PP, _NO_OVERLAP)
)
def check(view: View) -> Iterator[Problem]:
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
    # Recent releases take a single virtual stage for none.
    spans = "1.0..0.7.0,mds" if stages == 2 and overlaps else "1.0..0.12.0,mds" if chunks == 1 else EVERY
    least = 2 if overlaps and view.args.since("0.8.0") else 3
    cause = "" if overlaps else f" with {_NO_OVERLAP}"
    message = f"{view.spelled(name)}{cause} needs {PP} of {least} or more, not {stages}"
    yield from view.refuse(message, f"Use more stages, or remove {view.spelled(name)}.", name, spans=spans)
