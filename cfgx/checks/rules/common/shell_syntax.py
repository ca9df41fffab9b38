"""A script has a syntax error after its launch command.

Bash runs the commands before the error, so the job starts, but nothing after the error runs. Fix the syntax
at the reported line.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject

_SCRIPT = LAUNCH.format("--lr 1e-4 --micro-batch-size 2")
EXAMPLE = Example("run.sh", _SCRIPT + 'echo "done\n', _SCRIPT + 'echo "done"\n')


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("shell-syntax")
