"""Combinations that a plugin refuses, or runs wrongly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cfgx.syntax.python.values import Call
from cfgx.translator.colossalai.layout import GEMINI, HYBRID, LOW_LEVEL, MOE
from cfgx.translator.colossalai.plugins import SHARES_TENSOR_RANKS, option
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import Arguments

_GEMINI_OPTIMIZERS = ("HybridAdam", "CPUAdam", "FusedAdam")


def check_plugin(draft: Draft, plugin: Arguments, optimizer: Any, passes: Any) -> None:
    """`passes` is the number of backward calls for each step."""
    if plugin.owner == GEMINI:
        _check_gemini(draft, plugin, optimizer, passes)
    for message, hint in _refused(draft, plugin, passes):
        draft.report("error", "booster-refuses", f"{plugin.owner} {message}", plugin.position, hint)


def check_host_clipping(draft: Draft, plugin: Arguments) -> None:
    plan = draft.plan
    on_host = plan.offload.optimizer in ("cpu", "nvme")
    if plugin.owner == GEMINI and on_host and plan.precision.dtype == "bf16" and plan.optimizer.clip_norm:
        note = "in bf16, Gemini's max_norm does not reach the weights that are updated on the host"
        draft.mark(plugin["max_norm"], "training", note)
        hint = f"Use fp16, or {LOW_LEVEL}(cpu_offload=True)."
        draft.report("warning", "clipping-ignored", note, plugin["max_norm"].position, hint)


def _check_gemini(draft: Draft, plugin: Arguments, optimizer: Any, passes: Any) -> None:
    from_library = isinstance(optimizer, Call) and optimizer.name.startswith(
        ("torch.optim.", "colossalai.", "apex.")
    )
    if from_library and not (
        optimizer.name.startswith("colossalai.") and optimizer.method in _GEMINI_OPTIMIZERS
    ):
        message = (
            f"{GEMINI} refuses {optimizer.method}: it takes only ColossalAI's {', '.join(_GEMINI_OPTIMIZERS)}"
        )
        draft.report(
            "error",
            "gemini-optimizer",
            message,
            optimizer.position,
            "Build a HybridAdam with the same values.",
        )
    switch = option(plugin, "enable_gradient_accumulation", False)
    if isinstance(passes, int) and passes > 1 and switch.value is False:
        note = "without enable_gradient_accumulation=True, Gemini writes gradients over the 16-bit weights"
        draft.report("warning", "gemini-accumulation", note, plugin.position, f"Pass it to {GEMINI}.")
        draft.mark(switch, "training", note)
    else:
        draft.link("batch.accumulation", switch)


def _refused(draft: Draft, plugin: Arguments, passes: Any) -> Iterator[tuple[str, str]]:
    plan = draft.plan
    stage, fp32, stages = plan.sharding.stage, plan.precision.dtype == "fp32", plan.parallel.pipeline or 1
    if plugin.owner == GEMINI and fp32:
        yield "refuses fp32", f"Use {LOW_LEVEL}, or 16 bits."
    if plugin.owner == LOW_LEVEL and stage in (0, 3):
        yield f"has no stage {stage}", f"Use stage 1 or 2, or {GEMINI}."
    if plugin.owner not in (HYBRID, MOE):
        return
    if stage == 3 or (stage == 2 and stages > 1):
        yield f"refuses zero_stage={stage} in this layout", "It takes up to 2, and up to 1 with a pipeline."
    if stage and fp32:
        yield "refuses ZeRO in fp32", "Use zero_stage=0, or 16 bits."
    mode = plugin.stated.get("sequence_parallelism_mode")
    if plan.parallel.sequence and plan.parallel.tensor == 1 and mode and mode.value in SHARES_TENSOR_RANKS:
        yield (
            f"refuses {mode.value} without tensor parallelism",
            "Raise tp_size, or turn sequence parallelism off.",
        )
    if stages > 1 and plan.batch.accumulation and isinstance(passes, int) and passes:
        count = plan.batch.accumulation // passes
        if count < stages or (
            plugin.stated.get("pp_style") and plugin["pp_style"].value == "interleaved" and count % stages
        ):
            yield f"cannot fill {stages} stages with {count} micro-batches", f"Use a multiple of {stages}."
