"""The Trainer, which leaves the layout to DeepSpeed or to torch, and has its own words for the remedies."""

from __future__ import annotations

from cfgx.memory.facts import Facts
from cfgx.memory.layouts import deepspeed, pytorch
from cfgx.memory.layouts.layout import Changes, Layout

_PASSES = {
    "batch.micro": "--per_device_train_batch_size {}",
    "batch.accumulation": "--gradient_accumulation_steps {}",
    "recompute.mode": "--gradient_checkpointing",
}


def choose(facts: Facts) -> Layout:
    if facts.states("deepspeed") or deepspeed.is_configured(facts):
        return DeepSpeed(facts)
    return Fsdp(facts) if facts.stage else Ddp(facts)


def _passes(changes: Changes) -> list[str]:
    return [words.format(changes[key]) for key, words in _PASSES.items() if key in changes]


class DeepSpeed(deepspeed.Engine):
    def spell(self, changes: Changes) -> list[str]:
        return _passes(changes) + super().spell(changes)


class Ddp(pytorch.Ddp):
    def spell(self, changes: Changes) -> list[str]:
        return _passes(changes)


class Fsdp(pytorch.Fsdp):
    def spell(self, changes: Changes) -> list[str]:
        words = _passes(changes) + ["fsdp_reshard_after_forward: true"] * ("sharding.stage" in changes)
        if "offload.parameters" in changes:
            words.append(f"fsdp_offload_params: {str(changes['offload.parameters'] != 'none').lower()}")
        return words
