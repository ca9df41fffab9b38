"""`--continue_training false` is read as true by ERNIE's pretraining programs.

Their parser passes the value to Python's `bool`, for which any non-empty string is true. The job then starts
from the named model's weights, not from random weights. Remove the flag.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job, pretraining
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Remove

EXAMPLE = pretraining("--seed 1 --continue_training false", "--seed 1", static=False)


@job_rule("warning", EXAMPLE, settings=("--continue_training",), fixable=True)
def check(subject: Subject) -> Iterator[Problem]:
    argument = arguments(subject).stated.get("continue_training")
    if paddle_job(subject).program == "ernie-dynamic" and argument is not None:
        word = " ".join(map(str, argument.values))
        if word.lower() in ("false", "no", "0", "f", "n"):
            message = f"{argument.spelled} {word} is read as true"
            yield Problem(
                message,
                argument.position,
                "Remove the flag.",
                (Remove(argument.spelled),),
                about=(argument.spelled,),
            )
