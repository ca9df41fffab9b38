"""The estimate that the rules on memory share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.base.findings import CfgxError

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject
    from cfgx.memory.estimating import Estimate

RISK = "This is an estimate of the risk. It does not prove the cause of a failure."


def estimated(subject: Subject) -> Estimate | CfgxError:
    from cfgx.memory.estimating import estimate
    from cfgx.memory.facts import MemoryFacts

    try:
        found = estimate(subject.reading, subject.hardware)
    except CfgxError as missing:
        return missing
    if MemoryFacts(subject.reading, subject.plan).lacks_adapter_size:
        hint = "Give --set objective.lora_rank=N."
        return CfgxError(
            "missing-fact",
            "the job seems to train only adapters, and cfgx cannot determine their size",
            hint=hint,
        )
    return found


def advice(subject: Subject) -> str:
    from cfgx.memory import fitting

    return fitting.advice(subject.reading, subject.hardware)
