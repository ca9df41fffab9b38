"""The config offloads the optimizer, but the script passes one that is not DeepSpeed's CPU class.

Since 0.8.3 DeepSpeed raises `ZeRORuntimeException`, even if the config has an `optimizer` section too. Use
`DeepSpeedCPUAdam`, or stop passing an optimizer. `--fix` switches to that class and keeps the parameter
groups and values. For an optimizer that can run on the CPU, `"zero_force_ds_cpu_optimizer": false` also
works, but is slower.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import START, scripts, zero
from cfgx.checks.rules.deepspeed._sections import client_optimizers
from cfgx.editing.changes import Migrate
from cfgx.frameworks.deepspeed import OFFLOAD_NEEDS_CPU_OPTIMIZER
from cfgx.translator.ds_config.meaning import DEEPSPEED, OFFLOAD, OPTIMIZER_OFFLOAD

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_FORCE = "zero_force_ds_cpu_optimizer"
_PASS = "optimizer = {}(model.parameters(), lr=0.001)\n" + START.replace(
    "config=", "optimizer=optimizer, config="
)


@job_rule(
    "error",
    scripts(
        zero(2, offload_optimizer={"device": "cpu"}),
        _PASS.format("torch.optim.AdamW"),
        _PASS.format("deepspeed.ops.adam.DeepSpeedCPUAdam"),
    ),
    settings=(OFFLOAD, _FORCE),
    when=OFFLOAD_NEEDS_CPU_OPTIMIZER,
    fixable=True,
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if view.offload not in ("cpu", "nvme") or not view.on(_FORCE):
        return
    calls = client_optimizers(view)
    if any(call.method.endswith(("CPUAdam", "CPULion")) for call in calls):
        return
    setting = OFFLOAD if OFFLOAD in view.entries else OPTIMIZER_OFFLOAD.old_switch
    for call in calls:
        # Older releases let it pass, but a fused optimizer could never step on the CPU.
        certain = view.is_untouched and (view.pinned or call.method.startswith("Fused"))
        yield Problem(
            f"{setting} needs DeepSpeedCPUAdam while {_FORCE} is on, but the script passes {call.name}: "
            "DeepSpeed raises ZeRORuntimeException",
            call.position,
            "Use deepspeed.ops.adam.DeepSpeedCPUAdam here.",
            (Migrate(DEEPSPEED),) if call.method in ("Adam", "AdamW", "FusedAdam", "FusedLion") else (),
            "error" if certain else "warning",
            about=(setting, _FORCE),
        )
