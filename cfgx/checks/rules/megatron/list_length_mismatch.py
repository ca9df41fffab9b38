"""A flag that lists one entry for each layer, or each loss, has too many or too few.

`--cp-comm-type` and `--moe-layer-freq` take one entry for all layers, or one for each. Each kind of load
balancing needs its own weight.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.patterns import lazy_pattern
from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import CP, MegatronView, as_list, megatron_rule

_LAYERS, _COMMUNICATION, _FREQUENCY = "--num-layers", "--cp-comm-type", "--moe-layer-freq"
_KINDS, _WEIGHTS = "--moe-router-load-balancing-type", "--moe-aux-loss-coeff"
_RUN = lazy_pattern(r"\[([01](?:,[01])*)\](?:\*(\d{1,6}))?")
_JOB = f"--num-experts 8 {_KINDS} aux_loss seq_aux_loss {_WEIGHTS} 0.01"


@megatron_rule(
    "error", example(_JOB, f"{_JOB} 0.001"), settings=(_COMMUNICATION, _FREQUENCY, _KINDS, _WEIGHTS)
)
def check(view: MegatronView) -> Iterator[Problem]:
    kinds, weights = (len(as_list(view[name])) for name in (_KINDS, _WEIGHTS))
    if kinds > 1 and kinds != weights:
        message = f"{_KINDS} has {kinds} entries, but {_WEIGHTS} has {weights}"
        yield from view.refuse(message, "Give one weight for each kind of load balancing.", _WEIGHTS, _KINDS)
    lengths = {}
    if view.count(CP) > 1 and len(as_list(view[_COMMUNICATION])) > 1:
        lengths[_COMMUNICATION] = len(view[_COMMUNICATION])
    if view["--num-experts"] and view.stated(_FREQUENCY) and view.subject.plan.model.family == "gpt":
        text = str(view[_FREQUENCY]).replace(" ", "").removeprefix("(").removesuffix(")")
        runs = [_RUN.fullmatch(part) for part in text.split("+")]
        if all(runs):
            lengths[_FREQUENCY] = sum((run[1].count(",") + 1) * int(run[2] or 1) for run in runs if run)
    for name, length in lengths.items():
        if length != view.count(_LAYERS):
            message = f"{name} has {length} entries for {view.said(_LAYERS)}"
            yield from view.refuse(message, "Give one entry for each layer.", name)
