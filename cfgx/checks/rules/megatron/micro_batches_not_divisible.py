"""The number of micro-batches per step does not fit the interleaved pipeline.

That number is the global batch size / (micro-batch size x data-parallel size), and it must be a multiple of
the pipeline parallel size. From 0.10 on, `--microbatch-group-size-per-virtual-pipeline-stage` allows other
numbers. Megatron's argument validation does not check this, so the first step fails. Change the global batch
size. This is based on the source code of the schedule.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._stages import CHUNKS, PER_CHUNK
from cfgx.checks.rules.megatron._view import PP, MegatronView, megatron_rule
from cfgx.checks.trials import multiples, offer, working

_GLOBAL, _MICRO = "--global-batch-size", "--micro-batch-size"
_GROUP = "--microbatch-group-size-per-virtual-pipeline-stage"
_JOB = f"{PP} 4 {PER_CHUNK} 1 {_GLOBAL}"


@megatron_rule(
    "error", example(f"{_JOB} 24", f"{_JOB} 32"), settings=(_GLOBAL, _MICRO, PP, PER_CHUNK, CHUNKS, _GROUP)
)
def check(view: MegatronView) -> Iterator[Problem]:
    if (
        view.planned("parallel.chunks") < 2
        or view.stated("--deepspeed")
        or not view.subject.reading.consistent
    ):
        return
    count, stages = view.planned("batch.accumulation"), view.count(PP)
    group = view.count(_GROUP) if view.stated(_GROUP) else stages
    if view.trains and (not stages <= group <= count or 0 < count % group < stages):
        batch = view.planned("batch.global")
        name = view.args.first(PER_CHUNK, CHUNKS, "--pipeline-model-parallel-layout")
        message = (
            f"{_GLOBAL} {batch} with {view.said(_MICRO)} gives {count} micro-batches, which "
            f"{view.spelled(name)} "
            f"cannot interleave over {view.said(PP)}"
        )
        hint = offer(
            (
                "a global batch size of {}",
                working(view.subject, view.spelled(_GLOBAL), batch, multiples(batch, batch // count * group)),
            )
        )
        yield from view.refuse(
            message, hint if group >= stages else f"Raise {_GROUP} to {stages}.", _GLOBAL, name
        )
