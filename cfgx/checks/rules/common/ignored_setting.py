"""A setting looks valid, but the framework never reads it.

The job runs as if the setting were not there. In a gpc.config, the data-parallel size is always the world
size divided by the pipeline and tensor parallel sizes, and gradient clipping is set by `clip_grad_norm` at
the top level. `HybridAdam` silently ignores any keyword that it does not know. Remove the setting, or use the
one that the framework reads.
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
