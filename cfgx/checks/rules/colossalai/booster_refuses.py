"""An argument of a plugin, a Booster or an optimizer has a value that ColossalAI rejects.

`LowLevelZeroPlugin` supports ZeRO stages 1 and 2, and the hybrid plugins support 0 to 2. For stage 3, use
`GeminiPlugin`. Gemini runs only in fp16 or bf16. Gradients are clipped only by the L2 norm. Of the names that
`Booster(mixed_precision=)` knows, only "fp16" is implemented.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import is_number, listed
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import BoosterScript, PluginCall, script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.syntax.python.values import Symbol
from cfgx.translator.colossalai.layout import DDP, GEMINI, HYBRID, LOW_LEVEL, MOE

_PRECISIONS = ("fp16", "bf16", "fp32")
_SIZES = ("tp_size", "pp_size", "ep_size")
_SHARES = {
    "nvme_offload_fraction": ("HybridAdam", "CPUAdam"),
    "pct_start": ("FlatAnnealingLR", "FlatAnnealingWarmupLR"),
    "gpu_margin_mem_ratio": (GEMINI,),
}


@job_rule(
    "error",
    example(booster("LowLevelZeroPlugin(stage=2)"), "stage=2", "stage=3"),
    settings=(f"{LOW_LEVEL}.stage", f"{HYBRID}.zero_stage", f"{GEMINI}.precision", "Booster.mixed_precision"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.plugins():
        for name, choices in _choices(script, plugin):
            if plugin.is_none_of(name, *choices):
                hint = f"Use {listed(map(repr, choices))}."
                hint += f" For stage 3, use {GEMINI}." if "stage" in name and plugin[name] == 3 else ""
                message = f"{plugin.name} rejects {plugin.said(name)}"
                yield script.refusal(message, plugin.where(name), hint, about=plugin.settings(name))
        for name in _SIZES:
            if plugin[name] is None or (is_number(plugin[name]) and plugin[name] < 1):
                message = f"{plugin.name} rejects {plugin.said(name)}"
                yield script.refusal(
                    message, plugin.where(name), "To turn it off, use 1.", about=plugin.settings(name)
                )
    for name, owners in _SHARES.items():
        for call in script.library(*owners):
            if is_number(call[name]) and not 0 <= call[name] <= 1 and script.is_sure(call.call):
                message = f"{call.name} rejects {call.said(name)}"
                yield script.refusal(
                    message, call.where(name), "Use a fraction from 0 to 1.", about=call.settings(name)
                )
    for call in script.library("FusedAdam", "FusedLAMB"):
        if call.is_on("amsgrad") and script.is_sure(call.call):
            yield script.refusal(f"{call.name} does not support amsgrad", call.where("amsgrad"), "Remove it.")
    yield from _check_booster(script)


def _choices(script: BoosterScript, plugin: PluginCall) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if plugin.name == GEMINI:
        yield "precision", ("fp16", "bf16")
        if is_number(plugin["max_norm"]) and plugin["max_norm"] > 0 and script.trains:
            yield "norm_type", (2,)
    elif plugin.name == LOW_LEVEL:
        yield "stage", (1, 2)
        yield "precision", _PRECISIONS if script.has(colossalai.LOW_LEVEL_ZERO_HAS_BF16) else ("fp16", "fp32")
        if script.has(colossalai.LOW_LEVEL_ZERO_CLIPS_ONLY_BY_L2):
            yield "norm_type", (2,)
    elif plugin.name in (HYBRID, MOE):
        if plugin.stage == plugin["zero_stage"]:
            yield "zero_stage", (0, 1, 2)
        if script.has(colossalai.HYBRID_CHECKS_PRECISION):
            yield "precision", _PRECISIONS


def _check_booster(script: BoosterScript) -> Iterator[Problem]:
    if len(script.site.candidates) != 1 or (candidate := script.site.candidates[0]).booster is None:
        return
    call = PluginCall(candidate.booster, script.subject.release)
    plugin, mixed = candidate.plugin, call["mixed_precision"]
    is_class = isinstance(plugin, Symbol) and re.fullmatch(r"colossalai\..*Plugin", plugin.name)
    if isinstance(plugin, str) or is_class:
        message = "Booster needs an instance of a plugin, not its name or its class"
        yield script.refusal(message, call.where("plugin"), "Build the plugin, as in plugin=GeminiPlugin().")
    if isinstance(mixed, str) and mixed != "fp16" and (plugin is None or script.plugins(DDP)):
        message = f"Booster does not implement {call.said('mixed_precision')}"
        yield script.refusal(
            message, call.where("mixed_precision"), 'Use "fp16", or a plugin that takes precision=.'
        )
