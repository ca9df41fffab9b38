"""A setting is not one that the framework has in any release.

It is misspelt, or belongs to a fork or to the train script. cfgx cannot tell what it does, so a conversion
keeps it as a comment, and its smoke run is partial at best. DeepSpeed drops such a key at the top
level, and refuses it in `zero_optimization`, `fp16` and its other validated sections; there `--fix` mends a
slip of a letter or two, or a key in the wrong section.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Rename

_FLAGS = "--lr 1e-4 --micro-batch-size 2"
EXAMPLE = Example("run.sh", LAUNCH.format(f"{_FLAGS} --our-own-loss 0.1"), LAUNCH.format(_FLAGS))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    renames = subject.parts.get("renames", {})  # by message, where the reader is sure of what was meant
    for problem in subject.reported("unknown-setting"):
        rename = renames.get(problem.message)
        yield problem._replace(fix=(Rename(*rename),)) if rename else problem
