"""The total batch size in the config does not match `BATCH_SIZE` on this number of GPUs.

The engine reads neither value. In the usual training script, `BATCH_SIZE` is the batch size of one
data-parallel rank, so the total grows with the data-parallel size. Change one of the two values.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example
from cfgx.checks.subjects import Subject


@job_rule(
    "warning",
    config_example("BATCH_SIZE = 8\nTOTAL_BATCH_SIZE = 32\nclip_grad_norm = 1.0\n", "= 8", "= 32"),
    settings=("BATCH_SIZE", "TOTAL_BATCH_SIZE", "GLOBAL_BATCH_SIZE"),
)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("batch-conflict")
