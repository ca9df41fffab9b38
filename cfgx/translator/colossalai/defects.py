"""Where Gemini trains otherwise than its arguments say, for the ledger."""

from __future__ import annotations

from typing import Any

from cfgx.translator.colossalai.layout import GEMINI, LOW_LEVEL
from cfgx.translator.colossalai.plugins import option
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments


def read_gemini_accumulation(draft: Draft, plugin: CallArguments, passes: Any) -> None:
    """`passes` is the number of backward calls for each step."""
    if plugin.owner != GEMINI:
        return
    switch = option(plugin, "enable_gradient_accumulation", False)
    if isinstance(passes, int) and passes > 1 and switch.value is False:
        note = "without enable_gradient_accumulation=True, Gemini writes gradients over the 16-bit weights"
        draft.mark(switch, "training", note)
    else:
        draft.link("batch.accumulation", switch)


def read_host_clipping(draft: Draft, plugin: CallArguments) -> None:
    plan = draft.plan
    on_host = plan.offload.optimizer in ("cpu", "nvme")
    if plugin.owner == GEMINI and on_host and plan.precision.dtype == "bf16" and plan.optimizer.clip_norm:
        note = "in bf16, Gemini's max_norm does not reach the weights that are updated on the host"
        draft.mark(plugin["max_norm"], "training", note)
        hint = f"Use fp16, or {LOW_LEVEL}(cpu_offload=True)."
        draft.report("warning", "clipping-ignored", note, plugin["max_norm"].position, hint)
