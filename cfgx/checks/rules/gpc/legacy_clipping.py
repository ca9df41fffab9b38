"""Since 0.3.3, the legacy engine clips gradients incorrectly in this job.

In fp32 without `clip_grad_norm` it clips to norm 0, so the loss stays flat. With a clipping threshold, it
clips after every micro-batch, clips each pipeline stage or tensor-parallel rank by its own norm, and does not
clip under `zero`. `AMP_TYPE.NAIVE` is not affected.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example
from cfgx.checks.subjects import Subject


@job_rule(
    "warning",
    config_example("BATCH_SIZE = 8\nclip_grad_norm = 1.0\n", "clip_grad_norm = 1.0\n", ""),
    settings=("clip_grad_norm",),
)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("legacy-clipping")
