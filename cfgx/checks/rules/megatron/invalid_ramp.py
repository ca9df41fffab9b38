"""The batch size ramp-up is not valid for Megatron.

`--rampup-batch-size START STEP SAMPLES` must reach the global batch size in a whole number of increments.
`--step-batch-size-schedule` must start at 0 tokens, and increase.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_SCHEDULE = "--step-batch-size-schedule"


@megatron_rule(
    "error",
    example(f"{_SCHEDULE} '1B:32 2B:64'", f"{_SCHEDULE} '0:32 2B:64'", without="--global-batch-size"),
    settings=(_SCHEDULE, "--rampup-batch-size"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("invalid-ramp")
