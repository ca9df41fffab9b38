"""An argument is accepted, but it has no effect because of another setting.

A hybrid plugin offloads only with ZeRO, and splits a batch only with a pipeline. Gemini uses
`offload_param_frac` only if the other two fractions are 1, and it uses the fractions only with "static".
Every plugin but DDP ignores `Booster(mixed_precision=)`. An optimizer moves to NVMe only the state that the
plugin has put in host memory. The mixture-of-experts plugin replaces ZeRO-2 with ZeRO-1.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import is_number
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import PluginCall, script_of
from cfgx.checks.subjects import Subject
from cfgx.translator.colossalai.layout import GEMINI, HYBRID, MOE

# Each with the setting that voids it. Tuning that a script passes in every layout is left out.
_VOIDED_BY = {
    "cpu_offload": ("zero_stage",),
    "num_microbatches": ("pp_size",),
    "num_model_chunks": ("pp_size",),
    "sequence_parallelism_mode": ("enable_sequence_parallelism",),
    "sp_size": ("sequence_parallelism_mode",),
    "enable_sequence_parallelism": ("tp_size",),
    "enable_flash_attention": ("tp_size",),
    "offload_param_frac": ("placement_policy", "shard_param_frac", "offload_optim_frac"),
    "offload_optim_frac": ("placement_policy",),
    "shard_param_frac": ("placement_policy",),
    "gpu_margin_mem_ratio": ("placement_policy",),
    "microbatch_size": ("pp_size",),
}


@job_rule(
    "warning",
    example(booster("HybridParallelPlugin(2, 1, zero_stage=1, cpu_offload=True)"), "zero_stage=1, ", ""),
    settings=(f"{HYBRID}.cpu_offload", f"{GEMINI}.offload_param_frac", "Booster.mixed_precision"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.chosen():
        yield from _voided(subject, plugin)
        mixed = subject.settings.get("Booster.mixed_precision")
        if mixed and mixed.role == "inert" and isinstance(mixed.value, str):
            actual = subject.plan.precision.dtype
            if actual and not mixed.value.startswith(actual):
                message = f"{plugin.name} ignores mixed_precision={mixed.value!r}, and runs in {actual}"
                yield Problem(message, mixed.position, "Set the precision on the plugin.")
        if plugin.name == MOE and plugin["zero_stage"] == 2 and plugin.stage == 1:
            message = f"{MOE} replaces zero_stage=2 with stage 1"
            yield Problem(
                message,
                plugin.where("zero_stage"),
                "Write zero_stage=1, and check that the job fits in memory at that stage.",
            )
        if plugin.stated.get("gradient_checkpoint_config") is not None and not script.mentions(
            "checkpointing"
        ):
            message = (
                "gradient_checkpoint_config only selects layers, and nothing turns gradient checkpointing on"
            )
            hint = "Call model.gradient_checkpointing_enable() before boost."
            yield Problem(message, plugin.where("gradient_checkpoint_config"), hint)
    for setting in subject.settings.values():
        name = setting.name.partition(".")[2]
        if setting.role != "inert" or not is_number(setting.value) or not setting.value:
            continue
        if name == "nvme_offload_fraction" and subject.plan.offload.optimizer == "none":
            message = f"{name} has no effect: no optimizer state is in host memory"
            yield Problem(message, setting.position, "Pass cpu_offload or offload_optim_frac to the plugin.")
        elif name in ("max_norm", "clipping_norm") and re.search("wrapper|Optimizer", setting.name):
            message = f"{setting.name} does not clip any gradients: {setting.note}"
            yield Problem(message, setting.position, f"Use {GEMINI}(max_norm=).")


def _voided(subject: Subject, plugin: PluginCall) -> Iterator[Problem]:
    for name, causes in _VOIDED_BY.items():
        setting = subject.settings.get(f"{plugin.name}.{name}")
        if not setting or setting.role != "inert" or not plugin.is_on(name):
            continue
        if plugin[name] == 1 and not name.startswith(("offload", "cpu", "enable")):
            continue
        if name == "sp_size" and (
            plugin[name] == plugin["tp_size"] or not plugin.is_on("enable_sequence_parallelism")
        ):
            continue
        fixed = plugin.is_literal(name) and all(
            plugin.is_literal(c) or c not in plugin.call.kwargs for c in causes
        )
        if fixed or "offload" in name:
            message = f"{plugin.said(name)} has no effect with {', '.join(map(plugin.said, causes))}"
            hint = f"Remove it, or change the other setting: {setting.note}."
            yield Problem(message, setting.position, hint, about=plugin.settings(name, *causes))
