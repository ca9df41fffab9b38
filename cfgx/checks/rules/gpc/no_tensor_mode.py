"""`parallel.tensor` has a size above 1 and no mode.

These GPUs are no longer used for data parallelism, but no layer is split, so they all do the same work. Set a
mode, such as "1d".
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject


@job_rule(
    "warning",
    config_example('parallel = dict(tensor=dict(size=2, mode="1d"))\n', ', mode="1d"', ""),
    settings=("parallel.tensor.size", "parallel.tensor.mode"),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    unnamed = config["parallel.tensor.mode"] is None or config.lacks("parallel.tensor.mode")
    if config.count("parallel.tensor.size") > 1 and unnamed:
        message = "parallel.tensor has a size above 1 and no mode, so no layer is split"
        yield Problem(message, config.where("parallel.tensor"), 'Add mode="1d".')
