"""The `constant` schedule ignores the warm-up that the job asks for.

The first step already runs at the peak learning rate. Use `constant_with_warmup` to warm up and then keep the
learning rate constant.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject

_FLAGS = "--warmup_steps 10 --lr_scheduler_type constant"
EXAMPLE = _jobs.flags(_FLAGS, f"{_FLAGS}_with_warmup")


@job_rule("warning", EXAMPLE, settings=("lr_scheduler_type", "warmup_steps", "warmup_ratio"))
def check(subject: Subject) -> Iterator[Problem]:
    args = _jobs.arguments(subject)
    chosen = args["lr_scheduler_type"]
    if chosen.value == "constant" and chosen.keys:
        for name in ("warmup_steps", "warmup_ratio"):
            if name in args.stated and _jobs.known(args, name):
                message = f"{args[name].name} is ignored: {chosen.name} constant has no warm-up"
                yield Problem(
                    message, args[name].position, "Use constant_with_warmup, or remove the warm-up."
                )
