"""The Trainer refuses this value of `sharding`, or refuses it in this layout.

It takes one of `stage1`, `stage2` and `stage3`, and after it perhaps `offload`. A pipeline goes with the
first stage alone, and in PaddleNLP tensor parallelism with the first two. On one rank the value is dropped
unread.
"""

from collections.abc import Iterator

from cfgx.base.findings import Severity
from cfgx.base.values import Unknown
from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job, trainer
from cfgx.checks.subjects import Subject

EXAMPLE = trainer(
    "--sharding stage2 --pipeline_parallel_degree 2", "--sharding stage1 --pipeline_parallel_degree 2"
)


@job_rule("error", EXAMPLE, settings=("--sharding", "--pipeline_parallel_degree", "--tensor_parallel_degree"))
def check(subject: Subject) -> Iterator[Problem]:
    args, parallel, stage = arguments(subject), subject.plan.parallel, subject.plan.sharding.stage or 0
    if not paddle_job(subject).on_trainer or "sharding" not in args.stated or parallel.world == 1:
        return
    from cfgx.translator.paddle.trainer_layout import PIPELINE, STAGES, TENSOR, sharding_words

    words, where = sharding_words(args), args.position("sharding")
    if isinstance(words, Unknown):
        return
    sharding = args.spelled("sharding")
    stated = f"{sharding} {' '.join(words)!r:.60}"
    if words and [word for word in words if word != "offload"] not in ([name] for name in STAGES):
        severity: Severity = "error" if parallel.world or subject.job.kind != "shell" else "warning"
        hint = 'Give "stage1", "stage2" or "stage3"; offload follows a stage, as in "stage2 offload".'
        yield Problem(
            f"{stated} is not one sharding stage", where, hint, severity=severity, about=(sharding,)
        )
    elif args.value("enable_auto_parallel") not in (False, None):
        return
    else:
        # With as many ranks as one replica needs, sharding is dropped before this is checked.
        sure = parallel.data or "sharding_parallel_degree" in args.stated
        if stage > 1 and (parallel.pipeline or 1) > 1:
            message = f"{stated} does not go with {args.spelled(*PIPELINE)} {parallel.pipeline}"
            yield Problem(
                message,
                where,
                "Use stage1.",
                severity="error" if sure else "warning",
                about=(sharding, args.spelled(*PIPELINE)),
            )
        elif stage == 3 and (parallel.tensor or 1) > 1 and subject.release != "formers":
            message = f"{stated} does not go with {args.spelled(*TENSOR)} {parallel.tensor}"
            yield Problem(
                message,
                where,
                "Use stage2.",
                severity="error" if sure else "warning",
                about=(sharding, args.spelled(*TENSOR)),
            )
