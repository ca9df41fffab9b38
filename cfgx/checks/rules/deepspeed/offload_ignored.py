"""Offloading is set at a ZeRO stage that does not support it.

DeepSpeed accepts `offload_param` below stage 3, and `offload_optimizer` at stage 0, but offloads nothing. Use
a higher stage, or remove the offload section.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.translator.ds_config.meaning import OFFLOAD, OFFLOADS, PARAMETER_OFFLOAD, STAGE

_LOWEST = {path: each.lowest_stage for each in OFFLOADS for path in (each.device, each.old_switch)}
_CPU = {"device": "cpu"}


@job_rule(
    "warning",
    configs(zero(2, offload_param=_CPU), zero(3, offload_param=_CPU)),
    settings=(OFFLOAD, PARAMETER_OFFLOAD.path, STAGE),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for path, lowest in _LOWEST.items():
        if (
            path in view.entries
            and view.stage is not None
            and view.stage < lowest
            and view.value(path) in ("cpu", "nvme", True)
        ):
            message = f"{path} has no effect: it needs {STAGE} {lowest}, not {view.stage}"
            yield Problem(
                message,
                view.where(path),
                "Use a higher ZeRO stage, or remove this setting.",
                about=(path, STAGE),
            )
