"""A setting has no effect in this Paddle program.

ERNIE's static program parses `--use_recompute`, `--lr_decay_style`, `--scale_loss` and `--fp16_opt_level`,
but does not use them. A sharding degree has no effect unless sharding is turned on or a stage is set. The
Trainer ignores all parallel degrees on one GPU, and ignores the warm-up with a constant schedule.
`paddleformers-cli` takes its precision from `compute_type` only.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, pretraining
from cfgx.checks.subjects import Subject

_SETTINGS = (
    "--use_recompute", "--lr_decay_style", "--scale_loss", "--sharding_degree", "--sharding_parallel_degree",
    "--warmup_steps", "--compute_type",
)  # fmt: skip


@job_rule("warning", pretraining("--use_recompute true", "--use_recompute false"), settings=_SETTINGS)
def check(subject: Subject) -> Iterator[Problem]:
    for setting, why, hint in arguments(subject).idle:
        value = str(setting.value).lower() if isinstance(setting.value, bool) else setting.value
        yield Problem(
            f"{setting.name} {value} has no effect: {why}", setting.position, hint, about=(setting.name,)
        )
