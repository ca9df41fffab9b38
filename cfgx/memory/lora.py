"""A LoRA job: small trained matrices beside frozen weights, which may be quantized."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.hardware import count
from cfgx.memory.layers import FP32
from cfgx.memory.layouts.layout import Held, StateLayout, States
from cfgx.memory.models import CountedModel
from cfgx.memory.shares import Share
from cfgx.models import parameters
from cfgx.models.architecture import Architecture
from cfgx.models.families import family_named, llama
from cfgx.models.parameters import ModelParameter

EVERY_LINEAR = "all-linear"
_SCALE_BITS = {4: 0.5}
"""For each weight. bitsandbytes keeps an fp32 scale for each block of 64; at 8 bits, one for each row."""


def adapter_parameters(model: Architecture, rank: int, targets: Collection[str]) -> int:
    """Of the modules in the layers whose names end with one of `targets`."""
    names = (family_named(model.model_type) or llama.FAMILY).names

    def of(tensors: Iterable[ModelParameter]) -> int:
        widths: dict[tuple[str, int], int] = defaultdict(int)  # roles that are fused share one pair
        for each in tensors:
            module = names.get(each.role, each.role)
            is_named = any(module.endswith(f".{target}") for target in targets)
            if len(each.shape) == 2 and (EVERY_LINEAR in targets or is_named):
                widths[module, each.shape[1]] += each.shape[0]
        return rank * sum(inputs + outputs for (_, inputs), outputs in widths.items())

    experts = model.experts * of(parameters.in_expert(model))
    return sum(
        of(parameters.in_layer(model, at)) + experts * model.has_experts(at) for at in range(model.depth)
    )


class Lora:
    """Counts the states of a job that trains only LoRA matrices."""

    def __init__(self, facts: MemoryFacts, model: CountedModel, rank: int) -> None:
        self._facts, objective = facts, facts.plan.objective
        self.bits = objective.base_bits if objective.base_bits and objective.base_bits < 16 else None
        trained = adapter_parameters(model.architecture, rank, objective.lora_targets or ())
        if not trained:
            trained = adapter_parameters(model.architecture, rank, [EVERY_LINEAR])
            facts.assume(
                "The estimate assumes that every linear layer has LoRA matrices (--set "
                "objective.lora_targets)."
            )
        self._share = trained / model.parameters
        # Front ends load a frozen model in the 16-bit type, even where autocast would keep fp32 weights.
        is_half = facts.half and (self.bits or facts.reading.dialect_job.front_end is not None)
        self._plain = 2 if is_half else facts.weight
        kept = f"{self.bits} bits, apart from the embeddings" if self.bits else f"{8 * self._plain} bits"
        facts.assume(f"Only {count(trained)} LoRA parameters are trained. The frozen weights take {kept}.")
        facts.assume("Activations are counted as if all weights were trained.")

    def frozen_bytes(self, share: Share) -> float:
        """On average, for each parameter."""
        if self.bits is None:
            return self._plain
        quantized = (self.bits + _SCALE_BITS.get(self.bits, 0)) / 8
        return (quantized * (share.whole - share.ends) + self._plain * share.ends) / share.whole

    def states(self, layout: StateLayout, share: Share) -> States:
        facts, part = self._facts, self._share
        adapters = share._replace(whole=share.whole * part, shard=share.shard * part, tensor=0, ends=0)
        states = layout.states(adapters)
        frozen = self.frozen_bytes(share) * (share.shard if facts.stage == 3 else share.whole)
        away = frozen if facts.offloads_weights else 0
        passing = states.passing + (self._plain * share.tensor if self.bits else 0)  # one is dequantized
        if facts.autocast and self._plain == FP32 and facts.plan.recompute.mode != "full":
            passing += 2 * share.whole  # the backward pass needs each weight's 16-bit copy
        return states._replace(
            gpu=_with(states.gpu, frozen - away), host=_with(states.host, away), passing=passing
        )


def _with(held: Held, weights: float) -> Held:
    return held._replace(weights=held.weights + weights)
