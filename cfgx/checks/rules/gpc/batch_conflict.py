"""The config states a total batch that `BATCH_SIZE` does not come to on this many ranks.

The engine reads neither name. In the usual train script `BATCH_SIZE` is the batch of one data-parallel rank,
so the total grows with the ranks.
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
