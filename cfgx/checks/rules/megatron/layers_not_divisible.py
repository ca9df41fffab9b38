"""The layers cannot be split evenly across the pipeline stages.

Each stage gets the same number of layers, unless `--decoder-first-pipeline-num-layers` or
`--decoder-last-pipeline-num-layers` sets a different number for the first or last stage. The `--account-for-`
flags each count as one more layer. DeepSpeed's pipeline splits the layers itself, and is not checked. From
0.4 to 0.10, the core models silently build fewer layers. Change the pipeline parallel size, or set the layers
of the first or last stage.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._stages import ENDS, EXTRAS, LAYERS, PER_CHUNK, cuts_itself, extra_layers
from cfgx.checks.rules.megatron._view import (
    PP,
    MegatronView,
    megatron_rule,
)
from cfgx.checks.trials import offer, working
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals


@megatron_rule("error", example(f"{PP} 8", f"{PP} 4"), settings=(LAYERS, PP, *ENDS, *EXTRAS))
def check(view: MegatronView) -> Iterator[Problem]:
    forks_way = any(flag.key is None and "pipeline" in flag.name for flag in view.args.flags)
    if cuts_itself(view) or (forks_way and view.has_own_parser):
        return
    layers, stages = view.count(LAYERS), view.count(PP)
    if ends := [name for name in ENDS if view[name] is not None]:
        yield from _uneven(view, ends, layers, stages)
    elif (layers + (extra := extra_layers(view))) % stages:
        counted = f", and {extra} for the embedding or the loss," if extra else ""
        message = f"{view.said(LAYERS)}{counted} is not a multiple of {view.said(PP)}"
        hint = offer(
            ("a pipeline parallel size of {}", view.dividing(PP, layers + extra)),
            ("{} layers", view.multiple(LAYERS, stages, extra)),
        )
        last = layers - -(-layers // stages) * (stages - 1)
        if (
            last > 0
            and not extra
            and view.does(megatron.HAS_UNEVEN_STAGES)
            and working(view.subject, ENDS[1], 0, [last])
        ):
            hint += f" Or give {ENDS[1]} {last}."
        if view.does(megatron.DROPS_LEFTOVER_LAYERS) and not view.stated(PER_CHUNK, "--use-legacy-models"):
            yield view.warn(f"{message}; {view.title} may drop the layers that are left over", hint, PP)
        else:
            yield from view.refuse(message, hint, PP)


def _uneven(view: MegatronView, ends: list[str], layers: int, stages: int) -> Iterator[Problem]:
    rest, middle = layers - sum(view[name] for name in ends), stages - len(ends)
    said = " and ".join(map(view.said, ends))
    if any(view[name] < 1 for name in ends):
        yield from view.refuse(
            f"{said}: each stage needs at least one layer",
            "Use a value of 1 or more.",
            *ends,
            when=refusals.END_STAGE_NEEDS_A_LAYER,
        )
    elif bool(rest) != bool(middle) or (middle and rest % middle):
        message = (
            f"after {said}, {rest} of {view.said(LAYERS)} are left for {middle} stages of {view.said(PP)}"
        )
        hint = (
            offer(("{} layers", view.multiple(LAYERS, middle, rest - layers)))
            if middle > 0 and rest > 0
            else "Change these values so that the remaining layers split evenly across the remaining stages."
        )
        yield from view.refuse(
            message,
            hint,
            *ends,
            when=megatron.ALWAYS if middle > 0 and rest else refusals.CONFIRMED_IN_ONE_RELEASE,
        )
