"""A value is outside the valid range of its setting.

Examples are a negative learning rate and a beta above 1. cfgx treats the value as unknown. Replace it with a
valid one.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject

_FLAGS = "--lr 1e-4 --micro-batch-size 2 --init-method-std {}"
EXAMPLE = Example("run.sh", LAUNCH.format(_FLAGS.format(-0.02)), LAUNCH.format(_FLAGS.format(0.02)))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("invalid-value")
