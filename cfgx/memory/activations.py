"""What the forward passes keep for the backward passes, tensor by tensor."""

from __future__ import annotations

from typing import NamedTuple

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layer_parts import LayerParts
from cfgx.memory.layers import FP32, Layers
from cfgx.memory.models import CountedModel

_USUAL_SEQUENCE = 4096


class Kept(NamedTuple):
    """The bytes of one rank's activations."""

    saved: float = 0
    passing: float = 0
    """The most that a backward pass adds at one time: a recomputed layer, or the loss's gradients."""
    workspace: float = 0
    offloaded: float = 0
    """What waits on the host."""


class _Layer(NamedTuple):
    """Bytes for each token."""

    saved: float
    redone: float
    offloaded: float


class Activations:
    """Counts what each stage keeps. `guessed` is set where something had to be assumed."""

    def __init__(self, facts: MemoryFacts, layers: Layers, model: CountedModel) -> None:
        self._facts, self._layers, self._model = facts, layers, model.architecture
        plan = facts.plan
        self._mode = plan.recompute.mode or "none"
        self._sequence = plan.model.sequence or 0
        self.guessed = model.typical or None in (plan.model.sequence, plan.batch.micro, plan.recompute.mode)
        if not self._sequence and model.typical:
            facts.assume(
                "Activations are left out: the sequence length is not known (--set model.sequence=N)."
            )
            return
        if not self._sequence:
            self._sequence = min(plan.model.max_positions or _USUAL_SEQUENCE, _USUAL_SEQUENCE)
            facts.assume(
                f"The estimate assumes sequences of {self._sequence} tokens (--set model.sequence=N)."
            )
        if plan.batch.micro is None:
            facts.assume("The estimate assumes a micro batch size of 1 (--set batch.micro=N).")
        origin = facts.reading.origins.get("recompute.mode")
        is_given = origin is not None and origin.kind == "given"
        unseen = self._mode == "none" and not (layers.states_recompute or is_given)
        if unseen or plan.recompute.mode is None:
            self.guessed = True
            facts.assume(
                "The estimate assumes that the model's own code uses no activation recomputation (--set "
                "recompute.mode=full)."
            )
        self._parts = LayerParts(facts, layers, self._model, self._sequence)
        self._kinds = {has_experts: self._layer(has_experts) for has_experts in (False, True)}
        attention = "attention that stores its score matrix" if layers.keeps_scores() else "flash attention"
        facts.assume(f"Activations are those of {layers.owner} layers, with {attention}.")

        if self._model.experts:
            facts.assume("The estimate assumes that every expert gets the same number of tokens.")

    def on(self, stage: int, span: range) -> Kept:
        if not self._sequence:
            return Kept()
        facts, layers, model = self._facts, self._layers, self._model
        is_last, in_flight = stage == facts.pipeline - 1, self._in_flight(stage)
        own = [self._kinds[model.has_experts(index)] for index in span]
        saved, redone, offloaded = self._together(own)
        saved, offloaded = saved * in_flight, offloaded * in_flight
        if is_last:
            ahead, logits = layers.predicted_ahead(), model.vocab / facts.tensor
            further = self._together([self._kinds[model.has_experts(model.depth - 1)]] * ahead)
            # Each further token norms the hidden state and its own embedding, and has a final norm.
            saved += further.saved + (1 + 3 * ahead) * self._parts.norm()
            saved += logits * (FP32 * (1 + ahead) + self._parts.size * layers.deferred_losses())
            redone = max(redone, further.redone, logits * layers.loss_bytes())
            offloaded += further.offloaded
        tokens = (facts.plan.batch.micro or 1) * self._sequence / facts.context
        workspace = layers.workspace(model, self._sequence, stage)
        return Kept(saved * tokens, redone * tokens, workspace, offloaded * tokens)

    def _in_flight(self, stage: int) -> float:
        """The micro-batches whose backward pass is still to come, under 1F1B."""
        facts = self._facts
        stages, chunks = facts.pipeline, facts.plan.parallel.chunks or 1
        ahead: float = stages - stage
        if chunks > 1:
            ahead = (2 * ahead - 1 + self._layers.warm_up_chunks()) / chunks
        return min(ahead if stages > 1 else 1, facts.plan.batch.accumulation or stages)

    # The rest count bytes for each token.

    def _layer(self, has_experts: bool) -> _Layer:
        parts, layers = self._parts.of(has_experts), self._layers
        dropped = layers.recomputed_parts(self._model, has_experts) if self._mode == "selective" else set()
        moved = set() if self._mode == "full" else layers.offloaded_parts() - dropped
        redone, offloaded = (sum(parts.get(name, 0) for name in names) for names in (dropped, moved))
        return _Layer(sum(parts.values()) - redone - offloaded, redone + offloaded, offloaded)

    def _together(self, own: list[_Layer]) -> _Layer:
        if not own:
            return _Layer(0, 0, 0)
        sizes = [layer.saved for layer in own]
        saved, redone = sum(sizes), max(layer.redone for layer in own)
        if self._mode == "full":
            saved, redone = self._recomputed(sizes)
        gradients = 2 * self._parts.scores()  # of the softmax's output, and of its input
        return _Layer(saved, redone + gradients, sum(layer.offloaded for layer in own))

    def _recomputed(self, sizes: list[float]) -> tuple[float, float]:
        facts, layers = self._facts, self._layers
        ranks = facts.tensor if layers.splits_saved_inputs() else self._parts.outer
        entry = self._parts.size * self._model.hidden / ranks
        count = layers.recomputed_together()
        if layers.recomputes_first_only():
            count *= facts.plan.parallel.chunks or 1
            redone = 0 if sizes[count:] else max(sizes)
            return entry * len(sizes[:count]) + sum(sizes[count:]), redone
        return entry * -(-len(sizes) // count), sum(sizes[-count:])
