"""The program updates the weights after every micro-batch, and ignores the global batch size.

GPT's data-parallel `run_pretrain.py` never accumulates gradients, and neither do early versions of ERNIE's.
ERNIE's static program relies on sharding for gradient accumulation when `--sharding_degree` is above 1, so
without `--use_sharding true` no gradients are accumulated. ERNIE's steps and schedule still count several
updates as one. This is based on the source code of the programs.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job, pretraining
from cfgx.checks.subjects import Subject

_FLAGS = "--global_batch_size 128 --sharding_degree 2"
EXAMPLE = pretraining(_FLAGS, f"{_FLAGS} --use_sharding true", gpus="0,1")


@job_rule("warning", EXAMPLE, settings=("--global_batch_size", "--sharding_degree", "--use_sharding"))
def check(subject: Subject) -> Iterator[Problem]:
    shortfall = paddle_job(subject).batch_shortfall
    if shortfall is not None and not shortfall.is_rounded:
        asked, real = shortfall.stated, shortfall.real
        why, hint = (
            "this program does not accumulate gradients",
            f"Set --global_batch_size to {real}, or raise --micro_batch_size.",
        )
        if paddle_job(subject).program == "ernie-static":
            why = "with --sharding_degree, gradients are not accumulated without --use_sharding true"
            hint = "Add --use_sharding true, or use --dp_degree."
        message = f"--global_batch_size is {asked}, but each optimizer step uses {real} samples: {why}"
        yield Problem(
            message, arguments(subject).position("global_batch_size"), hint, about=("--global_batch_size",)
        )
