"""The job is unlikely to fit the memory of the GPU that `--gpu` names.

The estimate is that of `cfgx memory`, which also prints what it assumes. It leaves out the CUDA context and
the allocator's slack, so a job just under the limit may still fail. The hint names the cheapest settings
that fit and train the same. Where the activations rest on a guess, such as a sequence length that the job
does not state, they alone raise no warning. A job whose training fits can still overflow while its model is
built, which is reported too.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.base.findings import CfgxError
from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._memory import RISK, advice, estimated
from cfgx.memory.hardware import amount

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject

_CONFIG = '{"train_batch_size": 8, "bf16": {"enabled": true}, "zero_optimization": {"stage": %d}}'
_EXAMPLE = Example(
    "ds_config.json", _CONFIG % 0, _CONFIG % 2, world_size=8, options={"gpu": "a100-80g", "parameters": "7B"}
)


@job_rule("warning", _EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    hardware, position = subject.hardware, subject.where("sharding.stage", "batch.micro")
    if hardware.gpu is None:
        return
    found = subject.shared(estimated)
    if isinstance(found, CfgxError):
        message = f"whether the job fits the {hardware.gpu.name} is not known: {found.finding.message}"
        yield Problem(message, position, found.finding.hint, severity="info")
        return
    if found.fits_gpu(hardware):
        if not found.building.fits_gpu(hardware):
            message = (
                f"building the model takes about {amount(found.building.gpu)} on each GPU, "
                f"and the {hardware.gpu.name} has {amount(hardware.gpu.memory)}"
            )
            yield Problem(message, position, f"{found.building.remedy} {RISK}")
        return
    from cfgx.memory.fitting import parts

    usage = found.fullest.gpu
    sure = not found.guessed or any(stage.without_activations > hardware.gpu.memory for stage in found.stages)
    rank = f"a rank of stage {found.stages.index(found.fullest)}" if found.stages[1:] else "each rank"
    message = (
        f"{rank} needs about {amount(usage.total)} of GPU memory ({parts(usage)}), "
        f"and the {hardware.gpu.name} has {amount(hardware.gpu.memory)}"
    )
    if sure:
        yield Problem(message, position, f"{subject.shared(advice)} {RISK}")
    else:
        hint = "The activations are a guess; `cfgx memory` says what to give."
        yield Problem(message, position, f"{subject.shared(advice)} {hint}", severity="info")
