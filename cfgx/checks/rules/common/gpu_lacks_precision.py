"""The GPU that `--gpu` names does not support the job's precision.

NVIDIA GPUs support bf16 since Ampere, and fp8 since Ada and Hopper. On an older GPU, the job fails or runs
slowly in emulation, depending on the framework and the release of torch. Use another precision or a newer
GPU. These facts come from the vendors' documentation and were not tested on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject
    from cfgx.schemas.key_types import PlanKey

_CONFIG = '{"train_batch_size": 8, "%s": {"enabled": true}}'
_EXAMPLE = Example(
    "ds_config.json", _CONFIG % "bf16", _CONFIG % "fp16", world_size=8, options={"gpu": "v100"}
)


@job_rule("warning", _EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    gpu, precision = subject.hardware.gpu, subject.plan.precision
    if gpu is None:
        return

    def lacks(key: PlanKey, name: str) -> str:
        origin = subject.reading.origins.get(key)
        setting = (origin and origin.setting) or "the job"
        return f"{setting} asks for {name}, which the {gpu.name} does not support"

    if precision.dtype == "bf16" and not gpu.bf16:
        hint = "Use fp16 with loss scaling, or an A100 or newer."
        yield Problem(lacks("precision.dtype", "bf16"), subject.where("precision.dtype"), hint)
    if precision.fp8 and not gpu.fp8:
        hint = "Turn fp8 off, or use an H100, an L40S or newer."
        yield Problem(lacks("precision.fp8", "fp8"), subject.where("precision.fp8"), hint)
