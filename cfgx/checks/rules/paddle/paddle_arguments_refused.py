"""The Trainer rejects these arguments when it parses them.

It accepts only one of `fp16` and `bf16`, a `warmup_ratio` from 0 to 1, and five schedules: `linear`,
`cosine`, `polynomial`, `constant` and `constant_with_warmup`. The other Hugging Face schedules are not
supported.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job, trainer
from cfgx.checks.subjects import Subject

_SETTINGS = ("--fp16", "--bf16", "--warmup_ratio", "--lr_scheduler_type")


@job_rule("error", trainer("--fp16 --bf16", "--bf16"), settings=_SETTINGS)
def check(subject: Subject) -> Iterator[Problem]:
    if not paddle_job(subject).on_trainer:
        return
    args = arguments(subject)
    if (
        paddle_job(subject).program != "formers-cli"
        and args.value("fp16") is True
        and args.value("bf16") is True
    ):
        message = f"{args.spelled('fp16')} and {args.spelled('bf16')} are both on"
        yield Problem(
            message,
            args.position("bf16"),
            "Keep only one of them.",
            about=(args.spelled("fp16"), args.spelled("bf16")),
        )
    if isinstance(ratio := args.value("warmup_ratio"), float) and not 0 <= ratio <= 1:
        message = f"{args.spelled('warmup_ratio')} {ratio:g} is not between 0 and 1"
        yield Problem(
            message,
            args.position("warmup_ratio"),
            "For a number of steps, give warmup_steps.",
            about=(args.spelled("warmup_ratio"),),
        )
    if kind := paddle_job(subject).unknown_scheduler:
        hint = "Choose linear, cosine, polynomial, constant or constant_with_warmup."
        yield Problem(
            f"{kind.name} {kind.value!r:.40} is not a schedule that the Trainer supports",
            kind.position,
            hint,
            about=(kind.name,),
        )
