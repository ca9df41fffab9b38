"""The loop calls `engine.step()` only on some micro-batches, but the engine already accumulates gradients.

The engine counts calls of `step`, and updates on every `gradient_accumulation_steps`-th. An extra condition
in the script multiplies the global batch size. Under `if engine.is_gradient_accumulation_boundary()` the
count never increases, so the weights are never updated. Call `engine.step()` after every backward pass.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import is_mentioned, script_of
from cfgx.checks.rules.deepspeed._examples import ADAMW, LOOP, START, UPDATE, scripts
from cfgx.checks.subjects import Subject
from cfgx.translator.ds_config.meaning import ACCUMULATION

_GATED = UPDATE.replace("    engine.step", "    if (step + 1) % 2 == 0:\n        engine.step")


@job_rule(
    "warning",
    scripts(ADAMW | {ACCUMULATION: 2}, START + LOOP + _GATED, START + LOOP + UPDATE),
    settings=(ACCUMULATION,),
)
def check(subject: Subject) -> Iterator[Problem]:
    yield from subject.reported("accumulated-twice")
    script, count = script_of(subject), subject.plan.batch.accumulation or 1
    if (
        script is None
        or count == 1
        or is_mentioned(subject, "set_gradient_accumulation_boundary", "managed_gradient")
    ):
        return
    steps, tests = script.engine_calls("step"), script.engine_calls("is_gradient_accumulation_boundary")
    if len(steps) == 1 and any(
        guard.taken and guard.test is test for guard in steps[0].guards for test in tests
    ):
        message = (
            "engine.step() runs only if is_gradient_accumulation_boundary() is true, but only engine.step() "
            f"advances that counter, so with {ACCUMULATION} {count} the weights are never updated"
        )
        yield Problem(
            message, steps[0].position, "Call engine.step() after every backward pass.", about=(ACCUMULATION,)
        )
