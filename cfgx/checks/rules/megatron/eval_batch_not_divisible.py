"""The evaluation batch does not divide among the data ranks.

It defaults to the training batch as it is stated. So `--decrease-batch-size-if-needed` alone does not save a
global batch that does not divide: the job still stops, and names the evaluation batch.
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
        message = f"the evaluation batch, {said}, is not a multiple of {view.said(micro)} x data size {data}"
        hint = offer((f"{_GLOBAL} {{}}", working(view.subject, _GLOBAL, batch, multiples(batch, unit))))
        yield from view.refuse(message, hint, total, micro, when=megatron.HAS_EVAL_BATCH)
