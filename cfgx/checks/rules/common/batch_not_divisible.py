"""The global batch size is not micro-batch size x gradient accumulation steps x data-parallel size.

Each optimizer step takes the same whole number of micro-batches from every data-parallel rank. The frameworks
stop with an error if no such number gives the global batch size. This is the usual failure after the number
of GPUs has changed. Use `cfgx rescale` to change that number and keep the global batch size.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._products import with_settings
from cfgx.checks.subjects import Subject
from cfgx.checks.trials import multiples, working

_CONFIG = '{{\n  "train_batch_size": {},\n  "train_micro_batch_size_per_gpu": 4\n}}\n'
EXAMPLE = Example("ds_config.json", _CONFIG.format(100), _CONFIG.format(96), world_size=8)


@job_rule("error", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    for problem in subject.reported("batch-not-divisible"):
        named = with_settings(subject, problem, "batch.global", "batch.micro", "batch.accumulation")
        yield named._replace(
            hint=(_other_global_batch(subject) or problem.hint) + _other_micro_batch(subject)
        )


def _other_global_batch(subject: Subject) -> str:
    """Empty where the job states all factors, since then only their product can work."""
    batch, data = subject.plan.batch, subject.plan.parallel.data
    setting = subject.reading.origins["batch.global"].setting
    if not (batch.global_ and batch.micro and data and setting) or batch.accumulation:
        return ""
    sizes = working(subject, setting, batch.global_, multiples(batch.global_, batch.micro * data))
    return sizes and f"Use a global batch size of {sizes}."


def _other_micro_batch(subject: Subject) -> str:
    batch, data = subject.plan.batch, subject.plan.parallel.data
    if not (batch.global_ and batch.micro and data) or batch.global_ % data or batch.ramp:
        return ""
    share = batch.global_ // data
    if share % batch.micro == 0:
        return (
            f" To keep the global batch size, set the gradient accumulation steps to {share // batch.micro}."
        )
    micro = next(size for size in range(min(batch.micro, 4096), 0, -1) if share % size == 0)
    return (
        f" To keep the global batch size, set the micro-batch size to {micro} and the gradient accumulation "
        f"steps to {share // micro}."
    )
