"""`--rampup-batch-size` is parsed and ignored.

From 0.18 on the job runs at its full global batch size from the first step. Use `--step-batch-size-schedule`
instead. It counts tokens rather than samples, and replaces `--global-batch-size`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule(
    "warning",
    example(
        "--global-batch-size 64 --rampup-batch-size 32 32 1000",
        "--step-batch-size-schedule '0:32 1024K:64'",
        without="--global-batch-size",
    ),
    settings=("--rampup-batch-size", "--step-batch-size-schedule"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("ramp-ignored")
