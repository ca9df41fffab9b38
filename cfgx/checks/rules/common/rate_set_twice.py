"""The loop sets the learning rate itself, although a scheduler also sets it.

Each optimizer step uses the value that was set last, so one of the two schedules has no effect. Keep only one
of them.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LOOP
from cfgx.checks.subjects import Subject

_UPDATE = "engine.backward(engine(batch))\n    engine.step()"
EXAMPLE = Example(
    "train.py", LOOP.format("optimizer.param_groups[0]['lr'] = 1e-5\n    " + _UPDATE), LOOP.format(_UPDATE)
)


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("rate-set-twice")
