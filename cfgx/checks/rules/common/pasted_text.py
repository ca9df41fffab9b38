"""A script holds characters that look right and that bash reads otherwise.

Curly quotes, long dashes, no-break spaces and a space behind a continuing backslash come from web pages and
word processors. cfgx reads the line as it was meant, but bash would not.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject

_FLAGS = "--lr 1e-4 \\{}\n    --micro-batch-size 2"
EXAMPLE = Example("run.sh", LAUNCH.format(_FLAGS.format(" ")), LAUNCH.format(_FLAGS.format("")))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("pasted-text")
