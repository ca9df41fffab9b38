"""A pipeline's data loader keeps the last, incomplete batch.

Since 0.3.5 the schedule asserts that every training batch has the same size. Unless the dataset size is a
multiple of the batch size, the job crashes at the end of its first epoch. Pass `drop_last=True`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import PIPELINED, booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.syntax.python.tracing import calls_in
from cfgx.translator.colossalai.layout import HYBRID


@job_rule(
    "warning",
    example(booster("HybridParallelPlugin(1, 2, num_microbatches=2)", PIPELINED), ", drop_last=True", ""),
    settings=(f"{HYBRID}.pp_size",),
    when=colossalai.PIPELINE_CHECKS_BATCH_SIZE,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    if not script.update or (subject.plan.parallel.pipeline or 1) == 1:
        return
    for call in calls_in([script.site.loader, script.update.passes[0].argument(0, "data_iter")]):
        if call.method == "prepare_dataloader" and call.argument(4, "drop_last", False) is False:
            message = "without drop_last, an incomplete last batch crashes the pipeline"
            yield Problem(message, call.position, "Pass drop_last=True.")
            return
