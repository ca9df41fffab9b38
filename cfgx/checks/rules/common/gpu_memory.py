"""The job is unlikely to fit in the memory of the GPU that `--gpu` names.

The estimate comes from `cfgx memory`, which also prints its assumptions. It does not include the CUDA context
and the allocator's overhead, so a job just under the limit may still fail. The hint names the cheapest
settings that fit and do not change the training. If the activation memory is a guess, for example because the
job does not state its sequence length, it does not cause a warning by itself. The rule also reports a job
that fits during training but runs out of memory while its model is built.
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
        message = f"cannot determine whether the job fits the {hardware.gpu.name}: {found.finding.message}"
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
    rank = f"a GPU of pipeline stage {found.stages.index(found.fullest)}" if found.stages[1:] else "each GPU"
    message = (
        f"{rank} needs about {amount(usage.total)} of GPU memory ({parts(usage)}), "
        f"and the {hardware.gpu.name} has {amount(hardware.gpu.memory)}"
    )
    if sure:
        yield Problem(message, position, f"{subject.shared(advice)} {RISK}")
    else:
        hint = "The activation memory is a guess. Run `cfgx memory` to see which values are missing."
        yield Problem(message, position, f"{subject.shared(advice)} {hint}", severity="info")
