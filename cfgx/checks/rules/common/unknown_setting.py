"""A setting does not exist in any release of the framework.

It is misspelt, or belongs to a fork or to the training script. cfgx cannot determine what it does, so a
conversion keeps it as a comment, and its smoke run is partial at best. DeepSpeed ignores such a key at the
top level, and rejects it in `zero_optimization`, `fp16` and its other validated sections. There, `--fix`
corrects a typo of one or two letters, or a key in the wrong section.

A flag that the training script, or an `arguments.py` above it, adds to the parser is reported only as an
info. Four or more settings that resemble none of the framework's are reported together in one finding.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Rename
from cfgx.translator.strays import StraySetting

_OF_ANOTHER_PROGRAM = 4
_CLOSE = 0.88
_FLAGS = "--lr 1e-4 --micro-batch-size 2"
EXAMPLE = Example("run.sh", LAUNCH.format(f"{_FLAGS} --our-own-loss 0.1"), LAUNCH.format(_FLAGS))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    problems = [(problem, _stray(subject, problem)) for problem in subject.reported("unknown-setting")]
    foreign = [problem for problem, stray in problems if _is_foreign(problem, stray)]
    if len(foreign) >= _OF_ANOTHER_PROGRAM:
        names = tuple(problem.about[0] for problem in foreign)
        message = f"{len(foreign)} settings are unknown to {subject.reading.dialect}: {', '.join(names)}"
        # It stands for them all, so no finding on one of them may take its place.
        yield foreign[0]._replace(
            message=message, hint="They probably belong to a fork or to the training script.", about=()
        )
        problems = [(problem, stray) for problem, stray in problems if problem not in foreign]
    for problem, stray in problems:
        if stray is not None and stray.is_misspelling and stray.nearest is not None:
            yield problem._replace(fix=(Rename(problem.about[0], stray.nearest),))
        else:
            yield problem


def _stray(subject: Subject, problem: Problem) -> StraySetting | None:
    setting = subject.settings.get(problem.about[0]) if problem.about else None
    return setting.stray if setting else None


def _is_foreign(problem: Problem, stray: StraySetting | None) -> bool:
    """Whether it resembles nothing of the framework's, so that among many it needs no finding of its own."""
    from difflib import SequenceMatcher

    if problem.severity != "warning" or stray is None or stray.is_refused:
        return False
    if stray.nearest is None:
        return True
    written, meant = problem.about[0].rpartition(".")[2], stray.nearest.rpartition(".")[2]
    return SequenceMatcher(None, written[:100], meant).ratio() < _CLOSE
