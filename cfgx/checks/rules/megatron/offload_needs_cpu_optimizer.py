"""ZeRO-Offload is combined with Megatron-DeepSpeed's GPU optimizer.

Megatron builds the optimizer and passes it to DeepSpeed, which raises "You are using ZeRO-Offload with a
client provided optimizer". An `optimizer` block in the JSON does not help, because it is never read. Add
`--cpu-optimizer`, which builds DeepSpeedCPUAdam with the same values. This is based on the source code of
Megatron-DeepSpeed.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._engine import config_of
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.editing.changes import Remove, Set

_SWITCH, _TORCH = "--cpu-optimizer", "--cpu_torch_adam"
_JOB = "--zero-stage 2 --no-pipeline-parallel"
_CONFIG = (
    '"gradient_clipping": 1.0, "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}'
)


@megatron_rule(
    "error", deepspeed_example(_JOB, f"{_JOB} {_SWITCH}", _CONFIG), settings=(_SWITCH, _TORCH), fixable=True
)
def check(view: MegatronView) -> Iterator[Problem]:
    config = config_of(view)
    if view.planned("offload.optimizer") == "none" or not view.trains:
        return
    forced = config.is_on("zero_force_ds_cpu_optimizer") is True
    if not view[_SWITCH]:
        message = (
            f"the DeepSpeed config's offload_optimizer needs {_SWITCH}, because otherwise Megatron builds a "
            "GPU optimizer"
        )
        fix = (Set(_SWITCH, True),) if view["--optimizer"] == "adam" and not view.args.is_fork else ()
        severity = view.certainty() if forced else "warning"
        yield Problem(message, view.at("--deepspeed_config"), f"Add {_SWITCH}.", fix, severity)
    elif view[_TORCH] and forced:
        message = f"{view.spelled(_TORCH)} builds torch's AdamW, which offload_optimizer rejects"
        fix_torch = (Remove(view.spelled(_TORCH)),)
        yield from view.refuse(message, f"Remove {view.spelled(_TORCH)}.", _TORCH, fix=fix_torch)
