"""The evaluation batch size cannot be split evenly across the data-parallel ranks.

It defaults to the global batch size that the flags state. So `--decrease-batch-size-if-needed` alone does not
fix a global batch size that is not divisible: the job still stops, with an error about the evaluation batch.
Set an evaluation batch size that is divisible.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.checks.trials import multiples, offer, working
from cfgx.frameworks import megatron

_GLOBAL, _MICRO = "--eval-global-batch-size", "--eval-micro-batch-size"
_DECREASE = "--decrease-batch-size-if-needed"
_JOB = f"--global-batch-size 72 {_DECREASE}"


@megatron_rule(
    "error",
    example(_JOB, f"{_JOB} {_GLOBAL} 64"),
    settings=(_GLOBAL, _MICRO, _DECREASE),
    when=megatron.HAS_EVAL_BATCH,
)
def check(view: MegatronView) -> Iterator[Problem]:
    if not view.stated(_GLOBAL, _MICRO, _DECREASE):
        return
    total, micro = (
        view.args.first(_GLOBAL, "--global-batch-size"),
        view.args.first(_MICRO, "--micro-batch-size"),
    )
    data = view.planned("parallel.data")
    batch = view.count(total) if view.stated(total) else view.count("--micro-batch-size") * data
    if batch % (unit := view.count(micro) * data):
        said = view.said(total) if view.stated(total) else batch
        message = (
            f"the evaluation batch, {said}, is not a multiple of {view.said(micro)} x data-parallel size "
            f"{data}"
        )
        hint = offer((f"{_GLOBAL} {{}}", working(view.subject, _GLOBAL, batch, multiples(batch, unit))))
        yield from view.refuse(message, hint, total, micro, when=megatron.HAS_EVAL_BATCH)
