"""The Trainer, which leaves the layout to DeepSpeed or to torch, and has its own words for the remedies."""

from __future__ import annotations

from cfgx.memory.construction import Construction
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

    def construction(self) -> Construction:
        """At stage 3, Transformers builds under zero.Init by itself."""
        return Construction("parts") if self.facts.stage == 3 else super().construction()

    def leaner_building(self) -> str:
        return "Use ZeRO stage 3, at which Transformers builds only each rank's own part."

    def spell(self, changes: Changes) -> list[str]:
        return _passes(changes) + super().spell(changes)


class TrainerDdp(pytorch.Ddp):
    """The Trainer without sharding."""

    def spell(self, changes: Changes) -> list[str]:
        return _passes(changes)


class TrainerFsdp(pytorch.Fsdp):
    """The Trainer under FSDP, as accelerate sets it up."""

    def construction(self) -> Construction:
        """With this option, all ranks but the first of a node build on the meta device."""
        is_lean = self.facts.states("cpu_ram_efficient_loading")
        return Construction("unknown") if is_lean else super().construction()

    def leaner_building(self) -> str:
        return "Set fsdp_cpu_ram_efficient_loading, so that one rank of each node loads the weights."

    def spell(self, changes: Changes) -> list[str]:
        words = _passes(changes)
        if "sharding.stage" in changes:
            words.append("fsdp_reshard_after_forward: true")
        if "offload.parameters" in changes:
            words.append(f"fsdp_offload_params: {str(changes['offload.parameters'] != 'none').lower()}")
        return words
