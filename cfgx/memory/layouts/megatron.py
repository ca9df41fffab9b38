"""Megatron's layers, its gradient buffers, its distributed optimizer and its FSDP."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.memory.construction import Construction
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32
from cfgx.memory.layouts import ds_config, pytorch
from cfgx.memory.layouts.layout import Changes, Held, StateLayout, States, placement
from cfgx.memory.layouts.megatron_layers import MegatronLayers
from cfgx.memory.shares import Share

_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "fp8": 1}
_FSDP = "--use-megatron-fsdp"
_FSDP_GRADIENTS = "--megatron-fsdp-main-grads-dtype"
_ON_META = "--init-model-with-meta-device"
_OFFLOAD = "--optimizer-cpu-offload"
_PRECISION_AWARE = "--use-precision-aware-optimizer"


def choose(facts: MemoryFacts) -> StateLayout:
    return OnDeepSpeed(facts) if ds_config.is_configured(facts) else MegatronLayout(facts)


class OnDeepSpeed(ds_config.DeepSpeedLayout):
    """Megatron's layers in DeepSpeed's engine."""

    layers = MegatronLayers

    def __init__(self, facts: MemoryFacts) -> None:
        super().__init__(facts)
        self.name = f"Megatron-{self.name}"
        self._piped |= facts.has("--no-pipeline-parallel") and not facts.switch("--no-pipeline-parallel")

    def construction(self) -> Construction:
        return _construction(self.facts)

    def spell(self, changes: Changes) -> list[str]:
        words = _spell_passes(self.facts, changes)
        if "batch.micro" in changes:
            words.append("the same micro batch in the JSON")
        words += super().spell(changes)
        if changes.get("sharding.stage") == 3:
            words.append("--zero-stage 3")
        if changes.get("offload.optimizer") == "cpu":
            words.append("--cpu-optimizer")
        return words


class MegatronLayout(StateLayout):
    """Megatron's own DDP, distributed optimizer and FSDP."""

    layers = MegatronLayers

    def __init__(self, facts: MemoryFacts) -> None:
        super().__init__(facts)
        self._fsdp = facts.stage > 1 or facts.states("^--use-(megatron|custom)-fsdp$")
        if self._fsdp:
            self.name = f"Megatron FSDP, stage {facts.stage}"
        else:
            self.name = "Megatron, distributed optimizer" if facts.stage else "Megatron"
        self.recomputes = ("selective", "full") if facts.has("--recompute-granularity") else ("full",)

    def states(self, share: Share) -> States:
        facts, away = self.facts, self.facts.host_share
        if facts.switch("--use-torch-fsdp2"):
            return pytorch.Fsdp(facts).states(share)
        stepped, gradients, weights = (share.shard if facts.stage >= at else share.whole for at in (1, 2, 3))
        if facts.stage == 1:
            stepped = min(
                share.whole, stepped * (facts.number("--num-distributed-optimizer-instances", 1) or 1)
            )
        if facts.plan.optimizer.name == "dist_muon":
            stepped = share.shard
        state = self._state_bytes(share) * stepped
        gpu = Held(
            facts.weight * weights, facts.gradient * gradients, state * (1 - away), self._fp8_copies(share)
        )
        host = Held(0, FP32 * stepped * away, (FP32 + facts.moments * FP32) * stepped * away)
        widens = facts.gradient < FP32 and not facts.switch(_PRECISION_AWARE)
        passing = self.gathered(share) + (facts.gradient * share.layer if facts.stage == 2 else 0)
        if facts.number("--cpu-offloading-num-layers", 0):
            facts.assume(
                "Activations that --cpu-offloading-num-layers moves to the host are counted on the GPU."
            )
        return States(gpu, host, FP32 * stepped * (1 - away) if widens else 0, passing)

    def construction(self) -> Construction:
        return _construction(self.facts)

    def shards_after_moving(self, is_built_whole: bool) -> bool:
        return not self.facts.switch(_ON_META)

    def leaner_building(self) -> str:
        if self.facts.stage == 3:
            return f"Give {_ON_META}, so that FSDP builds one layer at a time."
        return "Leave out --use-cpu-initialization, or split the model further."

    def _fp8_copies(self, share: Share) -> float:
        """Transformer Engine keeps each layer's matrices in fp8 too, and transposed, unless they are fp8."""
        facts = self.facts
        are_cast = facts.plan.precision.fp8 and facts.stage < 3 and not facts.switch("--fp8-param-gather")
        return 2 * (share.whole - share.ends) if are_cast else 0

    def _state_bytes(self, share: Share) -> float:
        facts = self.facts
        if facts.plan.optimizer.name in ("muon", "dist_muon"):
            # The embeddings and the head are left to Adam, with its second moment.
            return facts.master + FP32 * (1 + share.ends / (share.whole or 1))
        if facts.host_share or not facts.switch(_PRECISION_AWARE):
            return facts.master + facts.moments * FP32
        flags = ("--main-params-dtype", "--exp-avg-dtype", "--exp-avg-sq-dtype")
        master, *moments = (_BYTES.get(str(facts.value(flag)), FP32) for flag in flags)
        # Transformer Engine keeps only the 16 bits that a bf16 weight lacks.
        return min(master, 2 if facts.plan.precision.dtype == "bf16" else facts.master) + sum(moments)

    def placements(self) -> Iterator[Changes]:
        facts = self.facts
        if facts.switch("--use-torch-fsdp2") or facts.plan.optimizer.name not in (None, "adam"):
            return
        if self._fsdp:
            yield from map(placement, range(max(1, facts.stage), 4))
            return
        if facts.has("--use-distributed-optimizer"):
            yield placement(1)
        if facts.has(_FSDP) and facts.world == facts.replicas and facts.context * facts.expert == 1:
            yield from map(placement, (2, 3))
        if facts.has(_OFFLOAD) and facts.plan.precision.dtype == "bf16":
            yield from (placement(1, optimizer=True, share=share) for share in (0.25, 0.5, 0.75, None))

    def spell(self, changes: Changes) -> list[str]:
        facts, stage = self.facts, changes.get("sharding.stage")
        words = _spell_passes(facts, changes)
        if stage and (stage > 1 or self._fsdp):
            strategy = ("optim", "optim_grads", "optim_grads_params")[stage - 1]
            flags = [] if self._fsdp else [_FSDP, "--ckpt-format fsdp_dtensor"]
            if not self._fsdp and facts.master and facts.gradient == FP32 and facts.has(_FSDP_GRADIENTS):
                flags.append(f"{_FSDP_GRADIENTS} fp32")
            words.append(" ".join([*flags, f"--data-parallel-sharding-strategy {strategy}"]))
            words += [] if self._fsdp else ["no CUDA_DEVICE_MAX_CONNECTIONS=1"]
        elif stage:
            words.append("--use-distributed-optimizer")
        if changes.get("offload.optimizer") == "none":
            return [*words, f"no {_OFFLOAD}"]
        if "offload.optimizer" in changes:
            words.append(f"{_OFFLOAD} {_PRECISION_AWARE}")
        if "offload.fraction" in changes:
            words.append(f"--optimizer-offload-fraction {changes['offload.fraction'] or 1}")
        return words


def _construction(facts: MemoryFacts) -> Construction:
    """A rank builds its own part, on the GPU unless it is told otherwise."""
    return Construction("parts", facts.weight if facts.switch("--use-cpu-initialization") else 0)


def _spell_passes(facts: MemoryFacts, changes: Changes) -> list[str]:
    words = []
    if "batch.micro" in changes:
        words.append(f"--micro-batch-size {changes['batch.micro']}")
        if not facts.states("^--global-batch-size$") and facts.plan.batch.global_:
            words.append(f"--global-batch-size {facts.plan.batch.global_}")
    if changes.get("recompute.mode") == "selective":
        words.append("--recompute-granularity selective")
    elif (
        "recompute.mode" in changes and facts.has("--recompute-granularity") and not facts.has("--deepspeed")
    ):
        words.append("--recompute-granularity full --recompute-method uniform --recompute-num-layers 1")
        if facts.switch("--recompute-activations"):
            words.append("no --recompute-activations")
    elif "recompute.mode" in changes:
        words.append("--checkpoint-activations")
    return words
