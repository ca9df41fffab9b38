"""ColossalAI's legacy engine."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32
from cfgx.memory.layouts.layout import Changes, Held, StateLayout, States, placement
from cfgx.memory.layouts.pytorch import Ddp
from cfgx.memory.shares import Share


def choose(facts: MemoryFacts) -> StateLayout:
    return GpcLayout(facts)


class GpcLayout(Ddp):
    """The engine of `colossalai.initialize`, with or without its ZeRO."""

    def __init__(self, facts: MemoryFacts) -> None:
        super().__init__(facts)
        self.name = "the legacy engine's ZeRO" if facts.stage else "the legacy engine"

    def states(self, share: Share) -> States:
        facts, shard = self.facts, share.shard
        if not facts.stage:
            return super().states(share)
        weights = 2 * (shard if facts.stage == 3 else share.whole)
        # With reuse_fp16_shard, the gradients overwrite the weights.
        gradients = 0 if facts.switch("reuse_fp16_shard") else FP32 * shard
        state, away = (FP32 + facts.moments * FP32) * shard, facts.host_share
        host = Held(weights * facts.offloads_weights, gradients * away, state * away)
        gpu = Held(weights - host.weights, gradients - host.gradients, state - host.optimizer)
        return States(gpu, host, passing=self.gathered(share))

    def has_buckets(self) -> bool:
        """NAIVE goes without torch's DDP."""
        return super().has_buckets() and not self.facts.master

    def placements(self) -> Iterator[Changes]:
        if self.facts.stage == 3 and self.facts.has("zero.model_config.tensor_placement_policy"):
            yield placement(3)
            yield placement(3, optimizer=True, weights=True)

    def accumulates(self) -> bool:
        return not self.facts.stage

    def spell(self, changes: Changes) -> list[str]:
        words, micro = [], self.facts.plan.batch.micro
        if "batch.micro" in changes and micro:
            times = micro // changes["batch.micro"]
            if self.facts.pipeline > 1:
                words.append(f"NUM_MICRO_BATCHES = {int(self.facts.number('NUM_MICRO_BATCHES', 1)) * times}")
            else:
                words.append(f"BATCH_SIZE = {changes['batch.micro']}")
                words.append(f"gradient_accumulation = {changes['batch.accumulation']}")
        if "recompute.mode" in changes:
            words.append("checkpoint=True for the model")
        if "offload.optimizer" in changes:
            words.append(
                f'tensor_placement_policy="{"cuda" if changes["offload.optimizer"] == "none" else "cpu"}"'
            )
        return words
