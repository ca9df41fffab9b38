"""Bash cannot compute an arithmetic expression.

`$(( ))` supports only integers, and a division by zero or a decimal number makes the command fail. Write the
decimal number as a ratio of integers, or use `bc`.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject

_FLAGS = "--lr 1e-4 --micro-batch-size 2 --lr-warmup-iters $((1000 {}))"
EXAMPLE = Example("run.sh", LAUNCH.format(_FLAGS.format("* 0.01")), LAUNCH.format(_FLAGS.format("/ 100")))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("shell-arithmetic")
