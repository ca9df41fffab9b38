"""Booster's plugins, and the wrappers that came before them."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.frameworks import colossalai
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32, Layers
from cfgx.memory.layouts import pytorch
from cfgx.memory.layouts.layout import Changes, Held, StateLayout, States, placement, spell_loop
from cfgx.memory.shares import Share
from cfgx.schemas.key_types import PlanKey

_MEGA = 2**20
_BUILD_LAZILY = "Build the model under LazyInitContext, with Gemini or with tensor or pipeline parallelism."
_FRACTIONS: dict[PlanKey, str] = {
    "offload.optimizer": "offload_optim_frac",
    "offload.parameters": "offload_param_frac",
}


def choose(facts: MemoryFacts) -> StateLayout:
    if facts.states("^TorchFSDPPlugin"):
        return pytorch.Fsdp(facts)
    if facts.states("HybridParallelPlugin"):
        return Hybrid(facts)
    if facts.stage == 3 or facts.states("^Gemini(Plugin|DDP)"):
        return Gemini(facts)
    return LowLevelZero(facts) if facts.stage else BoosterDdp(facts)


class BoosterDdp(pytorch.Ddp):
    """TorchDDPPlugin, which has buckets even on one rank."""

    wraps_one_replica = True

    def leaner_building(self) -> str:
        return _BUILD_LAZILY


class LowLevelZero(StateLayout):
    """ColossalAI's ZeRO stages 1 and 2."""

    stage_name = "stage"

    def __init__(self, facts: MemoryFacts) -> None:
        super().__init__(facts)
        self.name = f"LowLevelZero, stage {facts.stage}"

    def states(self, share: Share) -> States:
        facts, shard = self.facts, share.shard
        gradients = facts.weight * (share.whole if facts.stage == 1 else shard)
        master = 0 if facts.plan.precision.weights == "half" else FP32
        state, widened = (master + self.moment_bytes()) * shard, facts.master * shard
        bucket = facts.number("reduce_bucket_size_in_m", facts.number("zero_bucket_size_in_m", 12)) * _MEGA
        passing = facts.weight * min(bucket, share.whole)
        if facts.host_share:
            host = Held(0, (master or facts.weight) * shard, state)
            return States(Held(facts.weight * share.whole, gradients), host, passing=passing)
        return States(Held(facts.weight * share.whole, gradients, state), update=widened, passing=passing)

    def leaner_building(self) -> str:
        return _BUILD_LAZILY

    def placements(self) -> Iterator[Changes]:
        facts = self.facts
        # Stage 2 refuses no_sync, which a loop that accumulates may use.
        plain = facts.plan.batch.accumulation == 1 and facts.pipeline * facts.expert == 1
        stages = range(max(1, facts.stage), max(facts.stage, 2 if plain else 1) + 1)
        yield from map(placement, stages)
        yield from (placement(stage, optimizer=True) for stage in stages)

    def spell(self, changes: Changes) -> list[str]:
        words = spell_loop(changes)
        if "sharding.stage" in changes:
            words.append(f"{self.stage_name}={changes['sharding.stage']}")
        if "offload.optimizer" in changes:
            words.append(f"cpu_offload={changes['offload.optimizer'] != 'none'}")
        return words


class ShardformerLayers(Layers):
    """Transformers' layers, as HybridParallelPlugin cuts them into stages."""

    def has_unread_stages(self) -> bool:
        return self.facts.states("num_layers_per_stage")


class Hybrid(LowLevelZero):
    """HybridParallelPlugin: LowLevelZero, or DDP at stage 0, around a model that is split."""

    layers = ShardformerLayers
    stage_name = "zero_stage"

    def __init__(self, facts: MemoryFacts) -> None:
        super().__init__(facts)
        self.name = f"HybridParallel, ZeRO stage {facts.stage}"

    def states(self, share: Share) -> States:
        return super().states(share) if self.facts.stage else BoosterDdp(self.facts).states(share)

    def placements(self) -> Iterator[Changes]:
        return super().placements() if self.facts.half else iter(())


class Gemini(StateLayout):
    """Chunks of 16-bit weights, which the gradients overwrite, each paired with a chunk of master weights."""

    name = "Gemini"

    def states(self, share: Share) -> States:
        facts, shard = self.facts, share.shard
        chunk = max(facts.number("min_chunk_size_m", 32) * _MEGA, share.tensor)
        chunk = min(share.whole, chunk + facts.number("search_range_m", 32) * _MEGA / 2)
        away = self._offloaded(share, chunk)
        weights = 2 * shard
        own_gradients = (
            facts.switch("enable_gradient_accumulation") or facts.accumulation > 1 or not facts.master
        )
        gradients = weights * own_gradients
        master, moments = facts.master * shard, self.moment_bytes() * shard
        # Without master weights, the optimizer still points at the last step's shards.
        stale = 0 if facts.master else weights * (1 - away)
        gpu = Held(weights * (1 - away), gradients * (1 - away), (master + moments) * (1 - away), stale)
        is_async = facts.switch("enable_async_reduce", facts.does(colossalai.GEMINI_REDUCES_ASYNCHRONOUSLY))
        pinned = (facts.switch("pin_memory") or is_async) and not facts.states("unpin_shards")
        copied = 1 if pinned else away
        host = Held(weights * copied, gradients * copied, master * copied + moments * away)
        disk = moments * away * facts.number("nvme_offload_fraction", 0)
        # Between their forward and backward passes, the weights stay where the placement wants them.
        sharded = 0 if facts.offloads_weights else shard
        returned = share.whole if facts.stage < 3 else sharded
        passing = max(0, 2 * returned - gpu.weights) + 2 * 2 * chunk
        if facts.value("placement_policy") in ("auto", "const"):
            facts.assume(
                "Gemini's own placement is counted as full offload; it keeps on the GPU what fits there."
            )
        return States(gpu, host._replace(optimizer=host.optimizer - disk), -stale, passing, disk)

    def _offloaded(self, share: Share, chunk: float) -> float:
        """Gemini takes the fraction of a total in which a chunk counts once for each of its tensors."""
        asked = self.facts.host_share
        if asked in (0, 1):
            return asked
        real = min(1, asked * max(1, share.tensors * chunk / max(1, share.whole)))
        self.facts.assume(
            f"offload_optim_frac={asked:g} moves about {real:.0%}: Gemini counts chunks more than once."
        )
        return real

    def placements(self) -> Iterator[Changes]:
        facts = self.facts
        yield placement(3)
        # On the host, HybridAdam does not clip bf16 gradients.
        if facts.host_share or facts.plan.precision.dtype == "fp16" or not facts.plan.optimizer.clip_norm:
            if facts.does(colossalai.GEMINI_PLACES_STATICALLY):
                yield placement(3, optimizer=True)
            yield placement(3, optimizer=True, weights=True)

    def leaner_building(self) -> str:
        return _BUILD_LAZILY

    def accumulates(self) -> bool:
        return self.facts.does(colossalai.GEMINI_ACCUMULATES)

    def spell(self, changes: Changes) -> list[str]:
        facts, words = self.facts, spell_loop(changes)
        if "batch.micro" in changes and not facts.switch("enable_gradient_accumulation"):
            words.append("enable_gradient_accumulation=True")
        if not facts.does(colossalai.GEMINI_PLACES_STATICALLY):
            if moved := changes.get("offload.optimizer"):
                device = "cuda" if moved == "none" else "cpu"
                words.append(f'placement_policy="{device}"')
            return words
        placed = ["shard_param_frac=1"] if "sharding.stage" in changes else []
        placed += [
            f"{name}={int(changes[key] != 'none')}" for key, name in _FRACTIONS.items() if key in changes
        ]
        if "offload.fraction" in changes and "offload.optimizer" not in changes:
            placed.append("offload_optim_frac=1")
        if placed and facts.value("placement_policy") == "auto":
            words.append('placement_policy="static"')
        return words + placed
