"""A short fp16 run starts at a loss scale of 2^32, so its first steps overflow and are skipped.

That is the default of `LowLevelZeroPlugin`. The scale halves with each skipped step, so about the first 15
updates are lost. Start at 2^16, as the other plugins do, or use bf16.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import STEP, booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.translator.colossalai.layout import GEMINI, LOW_LEVEL

_SHORT = 500


@job_rule(
    "warning",
    example(
        booster("LowLevelZeroPlugin(initial_scale=65536)", STEP.replace("2000", "10")),
        "initial_scale=65536",
        "",
    ),
    settings=(f"{LOW_LEVEL}.initial_scale",),
)
def check(subject: Subject) -> Iterator[Problem]:
    steps = subject.plan.run.steps
    for plugin in script_of(subject).chosen(LOW_LEVEL, GEMINI) if steps and steps <= _SHORT else ():
        if subject.plan.precision.dtype == "fp16" and plugin["initial_scale"] == 2**32:
            message = (
                f"initial_scale is 2^32, so overflow skips about the first 15 of the run's {steps} steps"
            )
            yield Problem(message, plugin.where("initial_scale"), "Pass initial_scale=2**16, or use bf16.")
