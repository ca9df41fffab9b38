"""torch's own DDP and FSDP, which ColossalAI and the Hugging Face Trainer both wrap."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.memory.layouts.layout import FP32, Changes, Held, Layout, States, placement, spell_loop
from cfgx.memory.shape import Share

_TRAINER = {
    "batch.micro": "--per_device_train_batch_size {}",
    "batch.accumulation": "--gradient_accumulation_steps {}",
    "recompute.mode": "--gradient_checkpointing",
}


def spell_trainer(changes: Changes) -> list[str]:
    return [words.format(changes[key]) for key, words in _TRAINER.items() if key in changes]


class Ddp(Layout):
    """Whole copies. With master weights, the gradients become fp32 for the update."""

    name = "DDP"

    def states(self, share: Share) -> States:
        facts, whole = self.facts, share.whole
        gradients = facts.weight * whole
        buckets = gradients if self.has_buckets() and not facts.switch("gradient_as_bucket_view") else 0
        held = Held(facts.weight * whole, gradients, (facts.master + self.moment_bytes()) * whole, buckets)
        return States(
            held, update=FP32 * whole - gradients if facts.master else 0, passing=self.cast_copies(share)
        )

    def has_buckets(self) -> bool:
        """Booster wraps even a lone replica in DDP."""
        facts = self.facts
        return facts.pipeline == 1 and (facts.replicas > 1 or facts.reading.dialect == "colossalai")

    def spell(self, changes: Changes) -> list[str]:
        return (spell_trainer if self.facts.reading.dialect == "huggingface" else spell_loop)(changes)


class Fsdp(Ddp):
    """The shards keep the model's own type, and only what is gathered is cast."""

    name = "FSDP"

    def states(self, share: Share) -> States:
        facts = self.facts
        size = 2 if facts.plan.precision.weights == "half" else FP32
        group = facts.ranks_per_node if "hybrid" in str(facts.value("--fsdp", "fsdp")).lower() else None
        own = share.whole if not facts.stage else share.whole / group if group else share.shard
        held = Held(size * own, size * own, facts.moments * size * own)
        working = 2 if facts.half else FP32
        passing = working * (3 * share.layer if facts.stage == 3 else share.whole + share.layer)
        if facts.host_share or facts.offloads_weights:
            return States(Held(), held, passing=passing)
        return States(held, passing=passing)

    def placements(self) -> Iterator[Changes]:
        yield placement(3)
        yield placement(3, optimizer=True, weights=True)

    def spell(self, changes: Changes) -> list[str]:
        trainer = self.facts.reading.dialect == "huggingface"
        words = super().spell(changes)
        if "sharding.stage" in changes:
            words.append("fsdp_reshard_after_forward: true" if trainer else "sharding_strategy=FULL_SHARD")
        if "offload.parameters" in changes:
            on = changes["offload.parameters"] != "none"
            words.append(
                f"fsdp_offload_params: {str(on).lower()}" if trainer else f"cpu_offload=CPUOffload({on})"
            )
        return words
