"""On DeepSpeed, Transformers 4.46.2 to 4.48.3 divide the loss by the gradient accumulation steps twice.

The Trainer takes the mean over all labels of a step, and DeepSpeed divides that by the accumulation count
again. The gradients are too small by that factor, so clipping starts later and the logged gradient norm is
too low. Adam hides most of the rest; SGD does not. Transformers 4.49 fixes it with `scale_wrt_gas=False`.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.frameworks import transformers

EXAMPLE = _jobs.on_deepspeed("--gradient_accumulation_steps 8", "", _jobs.config(), "huggingface@4.48.0")


@job_rule(
    "warning",
    EXAMPLE,
    settings=("gradient_accumulation_steps", "deepspeed"),
    when=transformers.DIVIDES_LOSS_AGAIN_ON_DEEPSPEED,
)
def check(subject: Subject) -> Iterator[Problem]:
    steps = subject.plan.batch.accumulation or 1
    if subject.pinned and _jobs.job(subject).engine == "deepspeed" and steps > 1:
        message = (
            f"Transformers {subject.release} on DeepSpeed divides the loss by the {steps} gradient "
            f"accumulation steps twice, so the gradients are {steps} times too small"
        )
        yield Problem(message, subject.where("batch.accumulation"), "Use Transformers 4.49 or later.")
