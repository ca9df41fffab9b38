"""The Trainer rejects this value of `sharding`, either always or with this parallel layout.

It accepts one of `stage1`, `stage2` and `stage3`, optionally followed by `offload`. Pipeline parallelism
works only with stage 1. In PaddleNLP, tensor parallelism works only with stages 1 and 2. On one GPU the value
is ignored.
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
        hint = 'Use "stage1", "stage2" or "stage3". Put offload after the stage, as in "stage2 offload".'
        yield Problem(
            f"{stated} does not name exactly one sharding stage",
            where,
            hint,
            severity=severity,
            about=(sharding,),
        )
    elif args.value("enable_auto_parallel") not in (False, None):
        return
    else:
        # With as many ranks as one replica needs, sharding is dropped before this is checked.
        sure = parallel.data or "sharding_parallel_degree" in args.stated
        if stage > 1 and (parallel.pipeline or 1) > 1:
            message = f"{stated} cannot be used with {args.spelled(*PIPELINE)} {parallel.pipeline}"
            yield Problem(
                message,
                where,
                "Use stage1.",
                severity="error" if sure else "warning",
                about=(sharding, args.spelled(*PIPELINE)),
            )
        elif stage == 3 and (parallel.tensor or 1) > 1 and subject.release != "formers":
            message = f"{stated} cannot be used with {args.spelled(*TENSOR)} {parallel.tensor}"
            yield Problem(
                message,
                where,
                "Use stage2.",
                severity="error" if sure else "warning",
                about=(sharding, args.spelled(*TENSOR)),
            )
