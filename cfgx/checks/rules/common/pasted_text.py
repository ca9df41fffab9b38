"""A script contains characters that look correct, but that bash reads differently.

Curly quotes, long dashes, no-break spaces and a space after a line-continuation backslash come from web pages
and word processors. cfgx reads the line as it was meant, but bash does not. Replace them with plain ASCII
characters, and remove any space after the backslash.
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
