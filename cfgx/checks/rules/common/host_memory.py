"""The offloaded state, or the model while it is built, is unlikely to fit in the node's `--host-memory`.

All ranks of a node share its memory, so more GPUs in the same node do not help. A process that uses too much
memory is killed by signal 9, with no Python error. The estimate comes from `cfgx memory`, and the hint names
settings that fit and do not change the training. Signal 9 has other causes too, so check the kernel log to
see whether the node ran out of memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.base.findings import CfgxError
from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._memory import RISK, advice, estimated
from cfgx.memory.hardware import amount, count

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject

_CONFIG = """{
  "train_batch_size": 8,
  "bf16": {"enabled": true},
  "zero_optimization": {"stage": 3%s}
}
"""
_EXAMPLE = Example(
    "ds_config.json",
    _CONFIG % ', "offload_optimizer": {"device": "cpu"}',
    _CONFIG % "",
    world_size=8,
    options={"host_memory": "64GB", "parameters": "7B"},
)


@job_rule("warning", _EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    hardware, position = (
        subject.hardware,
        subject.where("offload.optimizer", "offload.parameters", "sharding.stage"),
    )
    if hardware.host_memory is None:
        return
    found, there = subject.shared(estimated), amount(hardware.host_memory)
    if isinstance(found, CfgxError):
        if subject.plan.offload.optimizer != "none" or subject.plan.offload.parameters != "none":
            message = f"cannot determine whether the job fits {there} of host memory: {found.finding.message}"
            yield Problem(message, position, found.finding.hint, severity="info")
    elif not found.fits_host(hardware):
        message = (
            f"with {count(found.parameters)} parameters, each node needs about {amount(found.host)} of host "
            f"memory and has {there}, so the job risks being killed by signal 9"
        )
        yield Problem(message, position, f"{subject.shared(advice)} {RISK}")
    elif not found.building.fits_host(hardware):
        message = (
            f"to build {count(found.parameters)} parameters, each node needs about "
            f"{amount(found.building.host)} of host memory and has {there}, so the job risks being killed by "
            "signal 9"
        )
        yield Problem(message, position, f"{found.building.remedy} {RISK}")
