"""A setting is not one that the framework has in any release.

It is misspelt, or belongs to a fork or to the train script. cfgx cannot tell what it does, so a conversion
keeps it as a comment, and its smoke run is partial at best. DeepSpeed drops such a key at the top
level, and refuses it in `zero_optimization`, `fp16` and its other validated sections; there `--fix` mends a
slip of a letter or two, or a key in the wrong section.

A flag that the train script, or an `arguments.py` above it, adds to the parser is only noted. Four or
more settings that resemble none of the framework's make one finding.
"""

import re
from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Rename

_OF_ANOTHER_PROGRAM = 4
_CLOSE = 0.88
_FLAGS = "--lr 1e-4 --micro-batch-size 2"
EXAMPLE = Example("run.sh", LAUNCH.format(f"{_FLAGS} --our-own-loss 0.1"), LAUNCH.format(_FLAGS))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    renames = subject.parts.get("renames", {})  # by message, where the reader is sure of what was meant
    problems = list(subject.reported("unknown-setting"))
    foreign = [problem for problem in problems if problem.severity == "warning" and not _is_slip(problem)]
    if len(foreign) >= _OF_ANOTHER_PROGRAM:
        names = ", ".join(_name(problem) for problem in foreign)
        message = f"{len(foreign)} settings are not {subject.reading.dialect}'s: {names}"
        yield foreign[0]._replace(message=message, hint="They look like a fork's or the script's own.")
        problems = [problem for problem in problems if problem not in foreign]
    for problem in problems:
        rename = renames.get(problem.message)
        yield problem._replace(fix=(Rename(*rename),)) if rename else problem


def _name(problem: Problem) -> str:
    return problem.message.partition(" ")[0]


def _is_slip(problem: Problem) -> bool:
    """Whether it is worth a finding of its own even among many that are not the framework's."""
    from difflib import SequenceMatcher

    if not re.search(r" is not a (?:setting|key) of ", problem.message) or "refuses" in problem.message:
        return True
    meant = re.search(r"(?:Did you mean|the nearest key is) ([\w.-]+)", f"{problem.message} {problem.hint}")
    written = _name(problem).rpartition(".")[2][:100]
    return bool(meant and SequenceMatcher(None, written, meant[1].rpartition(".")[2]).ratio() >= _CLOSE)
