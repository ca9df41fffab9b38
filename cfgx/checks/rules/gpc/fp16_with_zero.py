"""A config sets both `fp16` and `zero`.

The engine rejects this combination. `zero` already runs in 16-bit precision, and takes its loss scale from
`zero.optimizer_config`. Remove `fp16`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject

_ZERO = "zero = dict(model_config=dict(shard_strategy=TensorShardStrategy()))\n"
_GOOD = f"from colossalai.legacy.zero.shard_utils import TensorShardStrategy\n\n{_ZERO}"


@job_rule(
    "error",
    config_example(_GOOD, _ZERO, _ZERO + "fp16 = dict(mode=AMP_TYPE.NAIVE)\n"),
    settings=("fp16", "zero"),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config.amp and isinstance(config["zero"], dict):
        yield Problem(
            "fp16 and zero cannot both be set",
            config.where("fp16"),
            "Remove fp16, because zero already runs in 16-bit precision.",
        )
