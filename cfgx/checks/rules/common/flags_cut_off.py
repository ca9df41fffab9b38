"""Flags that belong to the launch command have become a separate command.

A missing backslash, or a comment or blank line between continued lines, ends the command. The job starts
without the flags below that point and trains with their defaults. The shell reports an error only after the
job has finished. Add the backslash, or remove the line that ends the command.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject

_FLAGS = "--lr 1e-4 --micro-batch-size 2{}\n    --weight-decay 0.1"
EXAMPLE = Example("run.sh", LAUNCH.format(_FLAGS.format("")), LAUNCH.format(_FLAGS.format(" \\")))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("flags-cut-off")
