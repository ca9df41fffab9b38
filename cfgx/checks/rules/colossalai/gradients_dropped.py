"""The loop accumulates gradients, but clears them for every micro-batch.

Only the last micro-batch of each step then counts. Call `zero_grad` only after `optimizer.step()`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import ACCUMULATING, booster, example
from cfgx.checks.subjects import Subject


@job_rule(
    "warning", example(booster("TorchDDPPlugin()", ACCUMULATING), "    optimizer.zero_", "optimizer.zero_")
)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("gradients-dropped")
