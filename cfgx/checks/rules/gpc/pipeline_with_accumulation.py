"""A config has both a pipeline and `gradient_accumulation`.

The engine counts the pipeline's micro-batches towards the gradient accumulation steps, so it updates the
weights too early, but it still divides the loss by the full number. Remove `gradient_accumulation`, and use a
larger batch with more micro-batches.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example
from cfgx.checks.subjects import Subject

_GOOD = "BATCH_SIZE = 8\nNUM_MICRO_BATCHES = 4\nparallel = dict(pipeline=2)\n"


@job_rule(
    "warning",
    config_example(_GOOD, "= 8\n", "= 4\ngradient_accumulation = 2\n"),
    settings=("gradient_accumulation", "parallel.pipeline", "NUM_MICRO_BATCHES"),
)
def check(subject: Subject) -> Iterator[Problem]:
    setting = subject.settings.get("gradient_accumulation")
    if setting and setting.role == "training" and (subject.plan.parallel.pipeline or 1) > 1:
        hint = "Remove it, and multiply BATCH_SIZE and NUM_MICRO_BATCHES instead."
        yield Problem(f"{setting.name}: {setting.note}", setting.position, hint)
