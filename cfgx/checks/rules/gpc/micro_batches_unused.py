"""`NUM_MICRO_BATCHES` is set, but there is no pipeline to use it.

Without a pipeline the whole of `BATCH_SIZE` goes through the model at once. To split a step, divide
`BATCH_SIZE` and set `gradient_accumulation`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject

_GOOD = "BATCH_SIZE = 8\nNUM_MICRO_BATCHES = 4\nparallel = dict(pipeline=2)\n"


@job_rule(
    "warning",
    config_example(_GOOD, "pipeline=2", "pipeline=1"),
    settings=("NUM_MICRO_BATCHES", "parallel.pipeline"),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config.count("NUM_MICRO_BATCHES") > 1 and subject.plan.parallel.pipeline == 1:
        message = "NUM_MICRO_BATCHES has no effect, because parallel.pipeline is 1"
        yield Problem(message, config.where("NUM_MICRO_BATCHES"), "Remove it, or use gradient_accumulation.")
