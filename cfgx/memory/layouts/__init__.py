"""How each engine lays out weights, gradients and optimizer state."""

from __future__ import annotations

from cfgx.memory.facts import Facts
from cfgx.memory.layouts import colossalai, deepspeed, gpc, megatron, pytorch
from cfgx.memory.layouts.layout import Layout


def layout_of(facts: Facts) -> Layout:
    dialect = facts.reading.dialect
    if dialect == "deepspeed" or facts.states(r"^--deepspeed$|(^|\.)zero_optimization\b"):
        return deepspeed.DeepSpeed(facts)
    if dialect == "megatron":
        return megatron.Megatron(facts)
    if dialect == "colossalai":
        return colossalai.plugin_of(facts)
    if dialect == "colossalai-gpc":
        return gpc.Legacy(facts)
    if dialect == "huggingface":
        if facts.states(r"deepspeed"):
            return deepspeed.DeepSpeed(facts)
        return pytorch.Fsdp(facts) if facts.stage else pytorch.Ddp(facts)
    return Layout(facts)
