"""A setting asks for something that this Paddle program then does not do.

ERNIE's static program parses `--use_recompute`, `--lr_decay_style`, `--scale_loss` and `--fp16_opt_level`,
and acts on none. A sharding degree shards nothing without its switch or stage. The Trainer drops every
parallel degree on one rank, and warm-up under a constant schedule. `paddleformers-cli` takes its precision
from `compute_type` alone.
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
