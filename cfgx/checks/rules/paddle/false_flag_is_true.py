"""`--continue_training false` means true to ERNIE's pretraining programs.

Their parser hands the word to Python's `bool`, for which any text is true. The job then starts from the
named model's weights, where random ones were meant. Leave the flag out.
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
                "Leave the flag out.",
                (Remove(argument.spelled),),
                about=(argument.spelled,),
            )
