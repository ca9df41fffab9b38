"""`--pipeline-model-parallel-layout` does not fit the model or the pipeline parallel size.

The number of stages in the layout must be a multiple of the pipeline parallel size. Each `t` is one layer,
and their number must equal the number of layers. Stages are separated by vertical bars.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._stages import LAYERS, LAYOUT
from cfgx.checks.rules.megatron._view import PP, MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals
from cfgx.frameworks.megatron_stages import expanded


@megatron_rule(
    "error",
    example(f"{PP} 2 {LAYOUT} 'Et*6|t*5L'", f"{PP} 2 {LAYOUT} 'Et*7|t*5L'"),
    settings=(LAYOUT, LAYERS, PP),
)
def check(view: MegatronView) -> Iterator[Problem]:
    text = expanded(view[LAYOUT])
    if text is None:
        return
    if (stages := text.count("|") + 1) % (size := view.count(PP)):
        message = f"{LAYOUT} has {stages} stages, which is not a multiple of {view.said(PP)}"
        yield from view.refuse(message, f"Give a multiple of {size} stages.", LAYOUT)
    if (layers := text.count("t")) != view.count(LAYERS):
        message = f"{LAYOUT} has {layers} layers, but the job has {view.said(LAYERS)}"
        yield from view.refuse(message, "Change one of them so that they agree.", LAYOUT)
    if (heads := text.count("m")) != (wanted := view["--mtp-num-layers"] or 0):
        message = f"{LAYOUT} has {heads} `m`, but --mtp-num-layers is {wanted}"
        yield from view.refuse(
            message,
            "Change one of them so that they agree.",
            LAYOUT,
            when=refusals.LAYOUT_MUST_HOLD_MTP_LAYERS,
        )
