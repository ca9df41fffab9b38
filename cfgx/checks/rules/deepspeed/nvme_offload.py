"""Offload to NVMe has no `nvme_path`, or is set at a ZeRO stage that does not support it.

Stage 3 crashes when it joins the missing path, according to its source code. Stages 1 and 2 accept `"device":
"nvme"` but keep the optimizer state in host memory. Use stage 3, and set `nvme_path`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.translator.ds_config.meaning import OFFLOAD, PARAMETER_OFFLOAD, STAGE


@job_rule(
    "error",
    configs(
        zero(3, offload_optimizer={"device": "nvme"}),
        zero(3, offload_optimizer={"device": "nvme", "nvme_path": "/local_nvme"}),
    ),
    settings=(f"{OFFLOAD}.nvme_path", f"{PARAMETER_OFFLOAD.path}.nvme_path", STAGE),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for name in (OFFLOAD, PARAMETER_OFFLOAD.path):
        device, path = f"{name}.device", f"{name}.nvme_path"
        if view.text(device) != "nvme":
            continue
        if view.stage == 3 and view.value(path) is None:
            message = f"{device} is nvme, but {path} is not set"
            yield Problem(
                message,
                view.where(device),
                "Set it to a directory on the NVMe drive.",
                severity=view.section_severity,
                about=(device, path),
            )
        elif view.stage in (1, 2) and name == OFFLOAD:
            message = (
                f"{device} is nvme, which only {STAGE} 3 uses; stage {view.stage} writes nothing to the drive"
            )
            yield Problem(
                message,
                view.where(device),
                'Use stage 3, or set the device to "cpu".',
                severity="warning",
                about=(device, STAGE),
            )
