"""The script builds a scheduler, but the loop never steps it.

The Booster does not step it for you, so the learning rate stays at its first value. Call `scheduler.step()`
after each optimizer step.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import STEP, booster, example
from cfgx.checks.subjects import Subject

_TICK = "    scheduler.step()\n"
_BUILT = "scheduler = lr_scheduler.LinearWarmupLR(optimizer, total_steps=2000, warmup_steps=100)\n"


@job_rule("warning", example(booster("TorchDDPPlugin()", STEP + _TICK, _BUILT), _TICK, ""))
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("scheduler-not-stepped")
