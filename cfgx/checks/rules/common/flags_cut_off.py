"""Flags that were meant for the launch stand in a command of their own.

A missing backslash, or a comment or blank line among continued lines, ends the command. The job starts
without the flags below that point and trains with their defaults; the shell complains only after it has
finished.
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
