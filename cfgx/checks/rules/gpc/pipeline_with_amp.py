"""A pipeline is combined with `AMP_TYPE.TORCH` or `AMP_TYPE.APEX`.

The legacy engine's pipeline runs only in fp32 or with `AMP_TYPE.NAIVE`. Use one of these.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject

_GOOD = "NUM_MICRO_BATCHES = 4\nparallel = dict(pipeline=2)\nfp16 = dict(mode=AMP_TYPE.NAIVE)\n"


@job_rule("error", config_example(_GOOD, "NAIVE", "TORCH"), settings=("fp16.mode", "parallel.pipeline"))
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config.amp in ("TORCH", "APEX") and config.stages > 1:
        message = f"parallel.pipeline {config.stages} runs only with fp16.mode NAIVE, not {config.amp}"
        yield Problem(message, config.where("fp16.mode"), "Use AMP_TYPE.NAIVE.")
