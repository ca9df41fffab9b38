"""`sharding` asks for offloading, which the Trainer does not support.

At stage 1, `offload` has no effect. At the other stages, the Trainer prints a warning and passes it to
Paddle. The supported way to keep the optimizer's state in host memory is `offload_optim`, or in PaddleFormers
`tensorwise_offload_optimizer`.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job, trainer
from cfgx.checks.subjects import Subject

EXAMPLE = trainer('--sharding "stage1 offload"', "--sharding stage1 --offload_optim")


@job_rule("warning", EXAMPLE, settings=("--sharding", "--offload_optim", "--tensorwise_offload_optimizer"))
def check(subject: Subject) -> Iterator[Problem]:
    args, stage = arguments(subject), subject.plan.sharding.stage
    if (
        paddle_job(subject).on_trainer
        and stage
        and isinstance(text := args.value("sharding"), str)
        and "offload" in text
    ):
        fate = "has no effect at stage 1" if stage == 1 else "is not supported, as the Trainer warns"
        switch = "tensorwise_offload_optimizer" if subject.release == "formers" else "offload_optim"
        yield Problem(
            f"offload in {args.spelled('sharding')} {fate}",
            args.position("sharding"),
            f"Use {switch}.",
            about=(args.spelled("sharding"),),
        )
