"""torch's own DDP and FSDP, which ColossalAI and the Hugging Face Trainer both wrap."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.memory.layers import FP32
from cfgx.memory.layouts.layout import Changes, Held, StateLayout, States, placement, spell_loop
from cfgx.memory.shares import Share


class Ddp(StateLayout):
    """Whole copies. With master weights, the gradients become fp32 for the update."""

    name = "DDP"
    wraps_one_replica = False

    def states(self, share: Share) -> States:
        facts, whole = self.facts, share.whole
        gradients = facts.weight * whole
        buckets = gradients if self.has_buckets() and not facts.switch("gradient_as_bucket_view") else 0
        held = Held(facts.weight * whole, gradients, (facts.master + self.moment_bytes()) * whole, buckets)
        return States(
            held, update=FP32 * whole - gradients if facts.master else 0, passing=self.cast_copies(share)
        )

    def has_buckets(self) -> bool:
        return self.facts.pipeline == 1 and (self.facts.replicas > 1 or self.wraps_one_replica)

    def spell(self, changes: Changes) -> list[str]:
        return spell_loop(changes)


class Fsdp(Ddp):
    """The shards keep the model's own type, and only what is gathered is cast."""

    name = "FSDP"

    def states(self, share: Share) -> States:
        facts = self.facts
        size = 2 if facts.plan.precision.weights == "half" else FP32
        if not facts.stage:
            own = share.whole
        elif "hybrid" in str(facts.value("--fsdp", "fsdp")).lower():
            own = share.whole / facts.ranks_per_node
        else:
            own = share.shard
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
        words = spell_loop(changes)
        if "sharding.stage" in changes:
            words.append("sharding_strategy=FULL_SHARD")
        if "offload.parameters" in changes:
            words.append(f"cpu_offload=CPUOffload({changes['offload.parameters'] != 'none'})")
        return words
