"""`reuse_fp16_shard` is on, and the job accumulates gradients.

With it, each gradient overwrites its 16-bit weight, so a second micro-batch has no weights to use, and an
assertion in ColossalAI fails when a second gradient arrives. Turn it off, or use a larger batch instead. This
is based on the source code, and was not confirmed by a run.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject

_REUSE = "zero.model_config.reuse_fp16_shard"
_GOOD = """\
from colossalai.legacy.zero.shard_utils import TensorShardStrategy

gradient_accumulation = 4
zero = dict(
    model_config=dict(shard_strategy=TensorShardStrategy(), reuse_fp16_shard=False),
    optimizer_config=dict(),
)
"""


@job_rule("warning", config_example(_GOOD, "=False", "=True"), settings=(_REUSE, "gradient_accumulation"))
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config[_REUSE] is True and (count := config.count("gradient_accumulation")) > 1:
        message = f"{_REUSE} does not work with gradient_accumulation {count}"
        yield Problem(message, config.where(_REUSE), "Turn it off, or use a larger batch instead.")
