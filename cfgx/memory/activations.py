"""What the forward passes keep for the backward passes, tensor by tensor."""

from __future__ import annotations

from typing import NamedTuple

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32, Layers
from cfgx.memory.models import CountedModel

_USUAL_SEQUENCE = 4096


class Kept(NamedTuple):
    """The bytes of one rank's activations."""

    saved: float = 0
    passing: float = 0
    """The most that a backward pass adds at one time: a recomputed layer, or the loss's gradients."""


class Activations:
    """Counts what each stage keeps. `guessed` is set where something had to be assumed."""

    def __init__(self, facts: MemoryFacts, layers: Layers, model: CountedModel) -> None:
        self._facts, self._layers, self._model = facts, layers, model.architecture
        plan = facts.plan
        self._size = 2 if facts.half else FP32
        self._outer = facts.tensor if plan.parallel.sequence else 1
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
            facts.assume(f"Sequences have {self._sequence} tokens (--set model.sequence=N).")
        if plan.batch.micro is None:
            facts.assume("The micro batch is 1 (--set batch.micro=N).")
        origin = facts.reading.origins.get("recompute.mode")
        is_given = origin is not None and origin.kind == "given"
        unseen = self._mode == "none" and not (layers.states_recompute or is_given)
        if unseen or plan.recompute.mode is None:
            self.guessed = True
            facts.assume("The model's own code recomputes nothing (--set recompute.mode=full).")
        self._scores = layers.keeps_scores()
        attention = "attention that keeps its scores" if self._scores else "flash attention"
        facts.assume(f"Activations are those of {layers.owner} layers, with {attention}.")

    def on(self, stage: int, span: range) -> Kept:
        if not self._sequence:
            return Kept()
        facts = self._facts
        sizes = [self._layer(index) for index in span]
        saved, redone = sum(sizes), 0.0
        if self._mode == "selective":
            saved, redone = saved - len(sizes) * self._score_bytes(), self._score_bytes()
        elif self._mode == "full":
            saved, redone = self._recomputed(sizes)
        saved *= self._in_flight(stage)
        if stage == facts.pipeline - 1:
            logits = self._model.vocab / facts.tensor
            saved += self._norm() + FP32 * logits
            redone = max(redone, logits * self._layers.loss_bytes())
        tokens = (facts.plan.batch.micro or 1) * self._sequence / facts.context
        return Kept(saved * tokens, redone * tokens)

    def _in_flight(self, stage: int) -> float:
        """The micro-batches whose backward pass is still to come, under 1F1B."""
        facts = self._facts
        stages, chunks = facts.pipeline, facts.plan.parallel.chunks or 1
        ahead = stages - stage if chunks == 1 else (2 * (stages - stage) - 1 + (chunks - 1) * stages) / chunks
        return min(ahead if stages > 1 else 1, facts.plan.batch.accumulation or stages)

    # The rest count bytes for each token.

    def _recomputed(self, sizes: list[float]) -> tuple[float, float]:
        facts, layers = self._facts, self._layers
        ranks = facts.tensor if layers.splits_saved_inputs() else self._outer
        entry = self._size * self._model.hidden / ranks
        count = layers.recomputed_together()
        if layers.recomputes_first_only():
            count *= facts.plan.parallel.chunks or 1
            redone = 0 if sizes[count:] else max(sizes, default=0)
            return entry * len(sizes[:count]) + sum(sizes[count:]), redone
        return entry * -(-len(sizes) // count), sum(sizes[-count:])

    def _norm(self) -> float:
        """Its input and its output. An RMSNorm that is not fused keeps one more tensor, in fp32."""
        is_composed = self._model.norm == "rmsnorm" and not self._layers.fuses_rmsnorm
        return (2 * self._size + (FP32 if is_composed else 0)) * self._model.hidden / self._outer

    def _score_bytes(self) -> float:
        dropout = 1 + self._size if self._facts.plan.model.attention_dropout else 0
        each = self._size + dropout if self._scores else 0
        return each * self._model.heads * self._sequence / self._facts.tensor

    def _layer(self, index: int) -> float:
        model = self._model
        attention = 2 * (model.heads + (model.heads if self._scores else model.kv_heads)) * model.head_size
        width, routed = model.ffn, 0
        if model.has_experts(index):
            width = model.experts_per_token * model.expert_ffn + model.shared_ffn
            routed = 2 * model.experts_per_token * model.hidden * self._size
        masks = 2 * model.hidden if self._facts.plan.model.hidden_dropout else 0
        split = self._size * (attention + self._layers.mlp_tensors(model) * width) / self._facts.tensor
        return model.layer_norms * self._norm() + (masks + routed) / self._outer + split + self._score_bytes()
