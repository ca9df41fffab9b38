"""DeepSpeed's 16-bit optimizers and its ZeRO, also under Megatron and the Trainer."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32
from cfgx.memory.layouts.layout import Changes, Held, StateLayout, States, placement
from cfgx.memory.shares import Share
from cfgx.schemas.key_types import PlanKey

_KEYS: dict[PlanKey, str] = {
    "sharding.stage": "zero_optimization.stage: {}",
    "offload.optimizer": 'zero_optimization.offload_optimizer.device: "{}"',
    "offload.parameters": 'zero_optimization.offload_param.device: "{}"',
}


def is_configured(facts: MemoryFacts) -> bool:
    """Whether a job of another dialect runs on DeepSpeed."""
    return facts.states(r"^--deepspeed$|(^|\.)zero_optimization\b")


class DeepSpeedLayout(StateLayout):
    """DeepSpeed's engine, whichever dialect starts it."""

    def __init__(self, facts: MemoryFacts) -> None:
        super().__init__(facts)
        self.name = f"DeepSpeed, ZeRO stage {facts.stage}"
        self._piped = facts.pipeline > 1
        self._stepped = 2 if facts.half and facts.plan.precision.weights == "half" else FP32
        self._state = self._stepped + facts.moments * FP32

    def states(self, share: Share) -> States:
        facts = self.facts
        if facts.stage == 3:
            return self._stage_three(share)
        wants_bf16_optimizer = facts.gradient == FP32 if facts.stage == 1 else not facts.stage and self._piped
        if (
            wants_bf16_optimizer
            and facts.plan.precision.dtype == "bf16"
            and facts.master
            and not facts.host_share
        ):
            held = Held(2 * share.whole, (2 + facts.gradient) * share.whole, self._state * share.shard)
            return States(held)
        if facts.stage:
            return self._stages_one_and_two(share)
        gradients = facts.weight * share.whole
        held = Held(gradients, gradients, (facts.master + facts.moments * FP32) * share.whole)
        update = FP32 * share.whole - gradients if facts.master else 0
        return States(held, update=update, passing=self.cast_copies(share))

    def _bucket(self) -> float:
        facts = self.facts
        # The Trainer fills "auto" with the square of the hidden size.
        default = (facts.plan.model.hidden or 4096) ** 2 if facts.states("reduce_bucket_size") else 5e8
        size = facts.number("reduce_bucket_size", default)
        return size * facts.weight if facts.switch("contiguous_gradients", True) else 0

    def _stages_one_and_two(self, share: Share) -> States:
        facts, shard = self.facts, share.shard
        weights = facts.weight * share.whole
        passing = self._bucket() * (1 + facts.switch("overlap_comm")) + self.cast_copies(share)
        gradients = facts.gradient * (share.whole if facts.stage == 1 else shard)
        if not facts.host_share:
            held = Held(weights, gradients, self._state * shard)
            return States(held, update=self._stepped * shard - gradients, passing=passing)
        gradients *= facts.stage == 1
        sums = facts.weight if facts.stage == 2 and facts.accumulation > 1 and self._stepped == FP32 else 0
        staging = facts.weight * share.tensor
        host = Held(facts.weight * shard, (self._stepped + sums) * shard, self._state * shard, staging)
        return States(Held(weights, gradients, 0, staging), host, -gradients, passing)

    def _stage_three(self, share: Share) -> States:
        facts, shard, away = self.facts, share.shard, self.facts.host_share
        weights, gradients = facts.weight * shard, facts.gradient * shard
        own_master = facts.weight == 2 or bool(away) != facts.offloads_weights
        state = (self._stepped * own_master + facts.moments * FP32) * shard
        group = min(shard, facts.number("sub_group_size", 1e9))
        gpu = Held(
            0 if facts.offloads_weights else weights,
            0 if away else gradients,
            state * (1 - away),
            self._bucket(),
        )
        host = Held(
            weights - gpu.weights, gradients - gpu.gradients + self._stepped * shard * away, state * away
        )
        disk = 0.0
        if facts.plan.offload.optimizer == "nvme":
            disk = host.optimizer + self._stepped * shard * away
            swapping = facts.number("offload_optimizer.buffer_count", 4) * FP32 * group
            host = host._replace(gradients=gradients, optimizer=0, buffers=swapping)
        if facts.plan.offload.parameters == "nvme":
            kept = min(weights, facts.weight * facts.number("max_in_cpu", 1e9))
            swapping = facts.number("offload_param.buffer_count", 5) * facts.number("buffer_size", 1e8)
            disk += weights - kept
            host = host._replace(weights=kept, buffers=host.buffers + facts.weight * swapping)
        ahead = min(share.whole, facts.number("stage3_prefetch_bucket_size", 5e7))
        passing = facts.weight * (2 * share.layer + ahead)
        return States(gpu, host, 0 if away == 1 else self._stepped * group, passing, disk)

    def shards_after_moving(self, is_built_whole: bool) -> bool:
        return is_built_whole

    def leaner_building(self) -> str:
        if self._piped:
            return "Give PipelineModule a LayerSpec for each layer, so that a stage builds only its own."
        return "At ZeRO stage 3, build the model under deepspeed.zero.Init."

    def _highest_stage(self) -> int:
        if self._piped:
            return 1
        return 2 if self.facts.plan.model.experts or self.facts.tensor > 1 else 3

    def placements(self) -> Iterator[Changes]:
        facts = self.facts
        stages = range(max(1, facts.stage), max(self._highest_stage(), facts.stage) + 1)
        yield from map(placement, stages)
        if facts.plan.optimizer.name in (None, "adam"):
            yield from (placement(stage, optimizer=True) for stage in stages)
            if 3 in stages:
                yield placement(3, optimizer=True, weights=True)

    def spell(self, changes: Changes) -> list[str]:
        return [text.format(changes[key]) for key, text in _KEYS.items() if key in changes]
