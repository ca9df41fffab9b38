"""A setting looks real, and the framework never reads it.

The job runs as if it were not there. In a gpc.config, the data-parallel size is whatever pipeline and tensor
parallelism leave of the world, and clipping is `clip_grad_norm` at the top level. `HybridAdam` swallows any
keyword that it does not know.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.subjects import Subject

_GOOD = "BATCH_SIZE = 8\nparallel = dict(pipeline=1)\n"


@job_rule(
    "warning", Example("config.py", _GOOD.replace("dict(", "dict(data=2, "), _GOOD, "colossalai-gpc", 8)
)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("ignored-setting")
