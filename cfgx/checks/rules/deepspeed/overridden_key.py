"""DeepSpeed accepts the setting, but it has no effect because another setting is present or missing.

A section has no effect without the key that turns it on: `enabled` for a precision, `stage` for ZeRO,
`device` for an offload, `type` for an optimizer or a scheduler. `bf16` takes priority over `bfloat16`, type
`AdamW` over `adam_w_mode`, and the `PipelineModule` over the `pipeline` section's `stages` and `partition`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.checks.rules.deepspeed._sections import is_settled
from cfgx.frameworks.deepspeed import IGNORES_OLD_PIN_MEMORY
from cfgx.translator.ds_config.meaning import OFFLOAD, PARAMETER_OFFLOAD, ZERO

_SWITCHES = {
    "fp16": "enabled",
    "bf16": "enabled",
    "torch_autocast": "enabled",
    "tensorboard": "enabled",
    "wandb": "enabled",
    "flops_profiler": "enabled",
    ZERO: "stage",
    OFFLOAD: "device",
    PARAMETER_OFFLOAD.path: "device",
    "optimizer": "type",
    "scheduler": "type",
}


@job_rule(
    "warning",
    configs(zero(2, offload_optimizer={"pin_memory": True}), zero(2, offload_optimizer={"device": "cpu"})),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for path, switch in _SWITCHES.items():
        entry = view.entries.get(path)
        if entry is None or not isinstance(entry.value, dict) or not view.lacks(f"{path}.{switch}"):
            continue
        is_off = switch == "type" or view.value(f"{path}.{switch}") in (False, "none")
        if is_off and (entry.value or switch == "device"):
            message = f"{entry.name} has no {switch}, so the section has no effect"
            yield Problem(
                message,
                entry.position,
                f"Add {entry.name}.{switch}, or remove the section.",
                about=(entry.name, f"{entry.name}.{switch}"),
            )
    table = view.config.table
    old = table.get("bfloat16")
    if isinstance(old, dict) and old.get("enabled") is True and view.on("bf16.enabled") is False:
        yield Problem(
            "bfloat16 is enabled, but DeepSpeed reads bf16 instead, which is off",
            table.where("bfloat16"),
            "Keep only bf16.",
            about=("bfloat16", "bf16"),
        )
    mode = "optimizer.params.adam_w_mode"
    if (view.built("optimizer") or "").lower() == "adamw" and view.value(mode) is False:
        yield Problem(
            f"{mode} is false, which type AdamW ignores",
            view.where(mode),
            "For L2 regularization, use type Adam.",
            about=(mode,),
        )
    for path, argument in (("pipeline.stages", "num_stages"), ("pipeline.partition", "partition_method")):
        if (
            path in view.entries
            and is_settled(view.entries[path])
            and view.value(path) not in ("best", view.subject.plan.parallel.pipeline)
        ):
            yield Problem(
                f"{path} is never read",
                view.where(path),
                f"Pass {argument} to the PipelineModule.",
                about=(path,),
            )
    power, scale = "fp16.initial_scale_power", "fp16.loss_scale"
    if power in view.entries and view.dtype == "fp16" and view.number(scale):
        message = f"{power} is never read, because {scale} sets a fixed loss scale"
        yield Problem(
            message, view.where(power), f"Set {scale} to 0 for dynamic loss scaling.", about=(power, scale)
        )
    for path, off in ((f"{ZERO}.zero_quantized_weights", 0), (f"{ZERO}.zero_hpz_partition_size", 1)):
        if view.stage in (0, 1, 2) and (view.number(path) or 0) > off:
            yield Problem(
                f"{path} is read only at stage 3",
                view.where(path),
                "Use stage 3, or remove this key.",
                about=(path,),
            )
    pinning = f"{ZERO}.cpu_offload_use_pin_memory"
    if view.on(pinning) and view.holds(IGNORES_OLD_PIN_MEMORY) and view.pinned:
        yield Problem(
            f"{pinning} is never read", view.where(pinning), f"Use {OFFLOAD}.pin_memory.", about=(pinning,)
        )
