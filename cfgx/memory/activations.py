"""What the forward passes keep for the backward passes, tensor by tensor."""

from __future__ import annotations

from typing import NamedTuple

from cfgx.memory.facts import Facts
from cfgx.memory.models import Model

_USUAL_SEQUENCE = 4096
_FP32 = 4


class Kept(NamedTuple):
    saved: float = 0
    passing: float = 0
    """The most that a backward pass adds at one time: a recomputed layer, or the loss's gradients."""


class Activations:
    """`guessed` is set where something that they depend on was assumed."""

    def __init__(self, facts: Facts, model: Model) -> None:
        self._facts, self._shape = facts, model.shape
        plan = facts.plan
        self._megatron = facts.reading.dialect == "megatron"
        self._size = 2 if facts.half else _FP32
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
        unseen = not self._megatron and self._mode == "none" and (origin is None or origin.kind != "given")
        if unseen or plan.recompute.mode is None:
            self.guessed = True
            facts.assume("The model's own code recomputes nothing (--set recompute.mode=full).")
        self._scores = self._keeps_scores()
        layers = "Megatron's" if self._megatron else "Transformers'"
        attention = "attention that keeps its scores" if self._scores else "flash attention"
        facts.assume(f"Activations are those of {layers} layers, with {attention}.")

    def on(self, stage: int, layers: range) -> Kept:
        if not self._sequence:
            return Kept()
        facts, shape = self._facts, self._shape
        sizes = [self._layer(index) for index in layers]
        saved, redone = sum(sizes), 0.0
        if self._mode == "selective":
            saved, redone = saved - len(sizes) * self._score_bytes(), self._score_bytes()
        elif self._mode == "full":
            saved, redone = self._recomputed(sizes)
        saved *= self._in_flight(stage)
        if stage == facts.pipeline - 1:
            logits = shape.vocab / facts.tensor
            saved += self._norm() + _FP32 * logits
            # Megatron's loss works in place; torch's has two more gradients in fp32.
            redone = max(redone, logits * (self._size if self._megatron else 2 * _FP32))
        tokens = (facts.plan.batch.micro or 1) * self._sequence / facts.context
        return Kept(saved * tokens, redone * tokens)

    def _keeps_scores(self) -> bool:
        facts = self._facts
        if not self._megatron:
            return bool(facts.value("attn_implementation") == "eager")
        if not facts.half or facts.value("--attention-backend") in ("unfused", "local"):
            return True
        engine = facts.since("0.6.0") and not facts.has("--deepspeed")
        chosen = facts.value("--transformer-impl") or ("transformer_engine" if engine else "local")
        return chosen == "local" and not facts.states("flash")

    def _in_flight(self, stage: int) -> float:
        """The micro-batches whose backward pass is still to come, under 1F1B."""
        facts = self._facts
        stages, chunks = facts.pipeline, facts.plan.parallel.chunks or 1
        ahead = stages - stage if chunks == 1 else (2 * (stages - stage) - 1 + (chunks - 1) * stages) / chunks
        return min(ahead if stages > 1 else 1, facts.plan.batch.accumulation or stages)

    # The rest count bytes for each token.

    def _recomputed(self, sizes: list[float]) -> tuple[float, float]:
        facts = self._facts
        spread = facts.states("distribute-(saved|checkpointed)-activations|^--partition-activations")
        entry = self._size * self._shape.hidden / (facts.tensor if spread else self._outer)
        count = int(facts.number("--recompute-num-layers", facts.number("--checkpoint-num-layers", 1))) or 1
        if facts.value("--recompute-method") == "block":
            count *= facts.plan.parallel.chunks or 1
            return entry * len(sizes[:count]) + sum(sizes[count:]), 0 if sizes[count:] else max(
                sizes, default=0
            )
        return entry * -(-len(sizes) // count), sum(sizes[-count:])

    def _norm(self) -> float:
        """Its input and its output. The RMSNorm of Transformers is several operations, the first in fp32."""
        composed = self._shape.norm_vectors == 1 and not self._megatron
        return (2 * self._size + _FP32 * composed) * self._shape.hidden / self._outer

    def _score_bytes(self) -> float:
        dropout = 1 + self._size if self._facts.plan.model.attention_dropout else 0
        each = self._size + dropout if self._scores else 0
        return each * self._shape.heads * self._sequence / self._facts.tensor

    def _layer(self, index: int) -> float:
        shape, model = self._shape, self._facts.plan.model
        attention = 2 * (shape.heads + (shape.heads if self._scores else shape.kv_heads)) * shape.head_size
        # The tensors of the MLP's width. Transformers fuses neither the gate nor the tanh form of GELU.
        wide = 2 + shape.gated
        if not self._megatron:
            wide = 4 if shape.gated else 5 if model.activation == "gelu-tanh" else 2
        width, routed = shape.ffn, 0
        if shape.has_experts(index):
            width = shape.experts_per_token * shape.expert_ffn + shape.shared_ffn
            routed = 2 * shape.experts_per_token * shape.hidden * self._size
        masks = 2 * shape.hidden if model.hidden_dropout else 0
        split = self._size * (attention + wide * width) / self._facts.tensor
        return shape.norms * self._norm() + (masks + routed) / self._outer + split + self._score_bytes()
