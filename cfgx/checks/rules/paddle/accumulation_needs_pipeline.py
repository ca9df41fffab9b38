"""GPT's static program supports gradient accumulation only with pipeline parallelism.

With `--pp_degree 1`, an assertion fails unless the global batch size is one micro-batch for each
data-parallel and sharding rank. Use that global batch size. This is based on the program's source code. If
your copy of the program is not found, the finding is a warning.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job, pretraining
from cfgx.checks.subjects import Subject

_SCRIPT = "import paddle\n\npaddle.enable_static()\nassert acc_steps == 1\n"
EXAMPLE = pretraining("--global_batch_size 64", "--global_batch_size 32", model="gpt")._replace(
    beside={"run_pretrain_static.py": _SCRIPT}
)


@job_rule("error", EXAMPLE, settings=("--global_batch_size", "--pp_degree"))
def check(subject: Subject) -> Iterator[Problem]:
    args, batch = arguments(subject), subject.plan.batch
    if paddle_job(subject).program != "gpt-static" or subject.plan.parallel.pipeline != 1:
        return
    asserts = args.script.where(r"assert\s*\(?\s*acc_steps == 1") is not None
    if batch.global_ and (batch.accumulation or 1) > 1 and (asserts or not args.script.text):
        message = (
            f"--global_batch_size {batch.global_} needs {batch.accumulation} gradient accumulation steps, "
            "but --pp_degree is 1"
        )
        hint = f"Use a global batch size of {batch.global_ // (batch.accumulation or 1)}."
        yield Problem(
            message,
            args.position("global_batch_size"),
            hint,
            severity=None if asserts else "warning",
            about=("--global_batch_size", "--pp_degree"),
        )
