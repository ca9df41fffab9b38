"""The job trains with a smaller global batch size than it states.

The pretraining programs check only that the global batch size is a multiple of the micro-batch size. They
then divide it among the data-parallel and sharding ranks and round down. For example, 96 with a micro-batch
size of 32 on two ranks becomes 64. The logged throughput, and the data position after a resume, still use the
stated number. Use a global batch size that splits evenly.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job, pretraining
from cfgx.checks.subjects import Subject

EXAMPLE = pretraining("--global_batch_size 96", "--global_batch_size 64", gpus="0,1")


@job_rule("warning", EXAMPLE, settings=("--global_batch_size", "--micro_batch_size", "--dp_degree"))
def check(subject: Subject) -> Iterator[Problem]:
    shortfall = paddle_job(subject).batch_shortfall
    if shortfall is not None and shortfall.is_rounded:
        asked, real = shortfall.stated, shortfall.real
        micro, data = subject.plan.get("batch.micro"), subject.plan.get("parallel.data")
        message = (
            f"--global_batch_size {asked} is rounded down to {real}, a multiple of "
            f"--micro_batch_size {micro} x {data} data-parallel ranks"
        )
        hint = f"Use a global batch size of {real} or {real + micro * data}."
        yield Problem(
            message,
            arguments(subject).position("global_batch_size"),
            hint,
            about=("--global_batch_size", "--micro_batch_size"),
        )
