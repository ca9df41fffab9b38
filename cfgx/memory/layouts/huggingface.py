"""The Trainer, which leaves the layout to DeepSpeed or to torch, and has its own words for the remedies."""

from __future__ import annotations

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layouts import ds_config, pytorch
from cfgx.memory.layouts.layout import Changes, StateLayout
from cfgx.schemas.key_types import PlanKey

_PASSES: dict[PlanKey, str] = {
    "batch.micro": "--per_device_train_batch_size {}",
    "batch.accumulation": "--gradient_accumulation_steps {}",
    "recompute.mode": "--gradient_checkpointing",
}


def choose(facts: MemoryFacts) -> StateLayout:
    if facts.states("deepspeed") or ds_config.is_configured(facts):
        return TrainerOnDeepSpeed(facts)
    return TrainerFsdp(facts) if facts.stage else TrainerDdp(facts)


def _passes(changes: Changes) -> list[str]:
    return [words.format(changes[key]) for key, words in _PASSES.items() if key in changes]


class TrainerOnDeepSpeed(ds_config.DeepSpeedLayout):
    """The Trainer with a DeepSpeed config."""

    def spell(self, changes: Changes) -> list[str]:
        return _passes(changes) + super().spell(changes)


class TrainerDdp(pytorch.Ddp):
    """The Trainer without sharding."""

    def spell(self, changes: Changes) -> list[str]:
        return _passes(changes)


class TrainerFsdp(pytorch.Fsdp):
    """The Trainer under FSDP, as accelerate sets it up."""

    def spell(self, changes: Changes) -> list[str]:
        words = _passes(changes)
        if "sharding.stage" in changes:
            words.append("fsdp_reshard_after_forward: true")
        if "offload.parameters" in changes:
            words.append(f"fsdp_offload_params: {str(changes['offload.parameters'] != 'none').lower()}")
        return words
