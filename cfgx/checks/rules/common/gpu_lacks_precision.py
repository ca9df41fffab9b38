"""The GPU that `--gpu` names cannot compute in the job's precision.

NVIDIA's GPUs have bf16 from Ampere on, and fp8 from Ada and Hopper on. On an older one the job is refused,
or runs slowly in emulation, depending on the framework and the release of torch. These facts come from the
makers' documents; no GPU was run.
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
        return (
            f"{(origin and origin.setting) or 'the job'} asks for {name}, which the {gpu.name} does not have"
        )

    if precision.dtype == "bf16" and not gpu.bf16:
        hint = "Use fp16 with loss scaling, or an A100 or newer."
        yield Problem(lacks("precision.dtype", "bf16"), subject.where("precision.dtype"), hint)
    if precision.fp8 and not gpu.fp8:
        hint = "Turn fp8 off, or use an H100, an L40S or newer."
        yield Problem(lacks("precision.fp8", "fp8"), subject.where("precision.fp8"), hint)
