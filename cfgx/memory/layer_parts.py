"""The tensors that one layer keeps for its backward pass, in bytes for each token."""

from __future__ import annotations

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32, Layers, Part
from cfgx.models.architecture import Architecture


class LayerParts:
    """Names what is kept, so that selective recompute and offload can leave some of it out."""

    def __init__(self, facts: MemoryFacts, layers: Layers, model: Architecture, sequence: int) -> None:
        self._facts, self._layers, self._model, self._sequence = facts, layers, model, sequence
        self.size = 2 if facts.half else FP32
        self.outer = facts.tensor if facts.plan.parallel.sequence else 1
        """The ranks that divide what lies outside the split matrices."""
        self._linear_input = 1 if layers.keeps_fp8_inputs() else self.size

    def of(self, has_experts: bool) -> dict[Part, float]:
        model = self._model
        width = model.hidden / self.outer
        parts: dict[Part, float] = {
            "attention input": self._norm_input(),
            "attention normed": self._linear_input * width,
            **self._attention(),
            "other": max(0, model.layer_norms - 2) * self.norm(),
        }
        if self._facts.plan.model.hidden_dropout:
            parts["other"] += 2 * width
        if model.layer_norms > 1:
            parts["mlp input"] = self._norm_input()
            parts["mlp normed"] = (self.size if has_experts else self._linear_input) * width
        if has_experts:
            return parts | self._experts()
        parts["dense"] = self._mlp(model.ffn)
        return parts

    def norm(self) -> float:
        """Its input and its output."""
        return self._norm_input() + self.size * self._model.hidden / self.outer

    def scores(self) -> float:
        """One tensor of attention scores, where the attention makes them."""
        heads = self._model.heads / self._facts.tensor
        return self.size * heads * self._sequence if self._layers.keeps_scores() else 0

    def _norm_input(self) -> float:
        """An RMSNorm that is not fused keeps one more tensor, in fp32."""
        is_composed = self._model.norm == "rmsnorm" and not self._layers.fuses_rmsnorm
        return (self.size + (FP32 if is_composed else 0)) * self._model.hidden / self.outer

    def _attention(self) -> dict[Part, float]:
        model, tensor = self._model, self._facts.tensor
        key_heads = model.heads if model.kv_rank or self._layers.keeps_scores() else model.kv_heads
        key_size, value_size = model.head_size + model.rotary_size, model.value_size or model.head_size
        qkv = (model.heads + key_heads) * key_size + key_heads * value_size
        before = 0.0
        if model.kv_rank:
            before = 2 * (model.kv_rank + model.query_rank) / self.outer
        elif model.qk_norm != "none":
            before = (model.heads + model.kv_heads) * model.head_size / tensor
        scores = self.scores()
        if self._facts.plan.model.attention_dropout:
            scores += scores + scores / self.size  # the dropout's output and its mask
        # Attention keeps its own output, unless it is made of plain products. A copy feeds the projection.
        is_copied = self._layers.copies_attention_output() or self._linear_input != self.size
        own = self.size if is_copied and not scores else 0
        return {
            "before qkv": self.size * before,
            "qkv": self.size * qkv / tensor,
            "scores": scores,
            "attention output": (own + self._linear_input) * model.heads * value_size / tensor,
        }

    def _mlp(self, width: int) -> float:
        inner = self.size * (self._layers.mlp_tensors(self._model) - 1)
        return (inner + self._linear_input) * width / self._facts.tensor

    def _experts(self) -> dict[Part, float]:
        """For a router that gives every expert the same number of tokens."""
        model, layers = self._model, self._layers
        width = model.experts_per_token * model.expert_ffn
        rows = model.experts_per_token * model.hidden / self.outer
        one = self.size * width / self._facts.tensor
        first_output = one * (2 if model.gated else 1)
        dispatched, combined = layers.routed_copies()
        return {
            "dispatched": self._linear_input * rows * dispatched,
            "expert inner": first_output,
            "expert activation": self._mlp(width) - first_output + one * layers.weighs_inside_experts(model),
            "combined": self.size * rows * combined,
            "shared": self._mlp(model.shared_ffn),
        }
