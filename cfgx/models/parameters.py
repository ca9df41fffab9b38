"""The tensors of an architecture, by the role that each has. A family gives the roles their names.

Every function here takes a completed Architecture.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .architecture import Architecture

_LAYER_NORMS = ("attention_norm", "mlp_norm", "attention_output_norm", "mlp_output_norm")


class ModelParameter(NamedTuple):
    """One trained tensor."""

    role: str
    """The module that holds it, such as `attention.query`."""
    kind: Literal["weight", "bias"]
    shape: tuple[int, ...]
    """A matrix has a row for each output."""
    is_split: bool = False
    """Whether tensor parallelism divides it among the ranks."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def before_layers(model: Architecture) -> Iterator[ModelParameter]:
    yield ModelParameter("embedding", "weight", (model.vocab, model.embedding_size), is_split=True)
    if model.embedding_size != model.hidden:
        yield ModelParameter("embedding_in", "weight", (model.hidden, model.embedding_size))
    if model.positions == "learned":
        yield ModelParameter(
            "positions", "weight", (model.max_positions + model.position_offset, model.hidden)
        )
    if model.token_types:
        yield ModelParameter("token_types", "weight", (model.token_types, model.hidden))
    if model.embedding_norm:
        yield from _norm(model, "embedding_norm", model.hidden)


def in_layer(model: Architecture, layer: int) -> Iterator[ModelParameter]:
    """All of a layer but its experts. A decoder's layers are numbered on from the encoder's."""
    yield from _latent_attention(model) if model.kv_rank else _attention(model, "attention")
    if model.relative_buckets and layer in (0, model.layers):
        yield ModelParameter("relative_positions", "weight", (model.relative_buckets, model.heads))
    if layer >= model.layers:
        yield from _attention(model, "cross_attention")
        yield from _norm(model, "cross_attention_norm", model.hidden)
    if model.has_experts(layer):
        yield from _beside_experts(model)
    else:
        yield from _mlp(model, "mlp", model.ffn)
    for role in _LAYER_NORMS[: model.layer_norms]:
        yield from _norm(model, role, model.hidden)
    if model.decoder_layers and layer == model.layers - 1:
        yield from _norm(model, "encoder_norm", model.hidden)


def in_expert(model: Architecture) -> Iterator[ModelParameter]:
    return _mlp(model, "expert", model.expert_ffn)


def after_layers(model: Architecture) -> Iterator[ModelParameter]:
    """A tied head is the embedding, so it is not among these."""
    hidden = model.hidden
    if model.final_norm:
        yield from _norm(model, "final_norm", hidden)
    if model.embedding_size != hidden:
        yield ModelParameter("embedding_out", "weight", (model.embedding_size, hidden))
    if model.bert_heads:
        for role, outputs in (("pooler", hidden), ("next_sentence", 2), ("head_dense", hidden)):
            yield ModelParameter(role, "weight", (outputs, hidden))
            yield ModelParameter(role, "bias", (outputs,))
        yield from _norm(model, "head_norm", hidden)
    if not model.tied:
        yield ModelParameter("head", "weight", (model.vocab, model.embedding_size), is_split=True)
    if model.head_bias:
        yield ModelParameter("head_bias", "bias", (model.vocab,))


def _attention(model: Architecture, role: str) -> Iterator[ModelParameter]:
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    for name, outputs in (("query", queries), ("key", keys), ("value", keys)):
        yield from _column_parallel(f"{role}.{name}", outputs, model.hidden, model.qkv_bias)
    yield from _row_parallel(f"{role}.output", model.hidden, queries, bool(model.output_bias))
    if model.qk_norm != "none":
        for name, outputs in (("query_norm", queries), ("key_norm", keys)):
            width = model.head_size if model.qk_norm == "each head" else outputs
            yield from _norm(model, f"{role}.{name}", width)


def _latent_attention(model: Architecture) -> Iterator[ModelParameter]:
    hidden, queries = model.hidden, model.heads * (model.head_size + model.rotary_size)
    if model.query_rank:
        yield ModelParameter("attention.query_down", "weight", (model.query_rank, hidden))
        if model.qk_norm != "none":
            yield ModelParameter("attention.query_down_norm", "weight", (model.query_rank,))
        yield from _column_parallel("attention.query_up", queries, model.query_rank, bias=False)
    else:
        yield from _column_parallel("attention.query", queries, hidden, bias=False)
    yield ModelParameter("attention.kv_down", "weight", (model.kv_rank + model.rotary_size, hidden))
    if model.qk_norm != "none":
        yield ModelParameter("attention.kv_down_norm", "weight", (model.kv_rank,))
    keys_and_values = model.heads * (model.head_size + model.value_size)
    yield from _column_parallel("attention.kv_up", keys_and_values, model.kv_rank, bias=False)
    yield from _row_parallel("attention.output", hidden, model.heads * model.value_size, bias=False)


def _beside_experts(model: Architecture) -> Iterator[ModelParameter]:
    yield ModelParameter("router", "weight", (model.experts, model.hidden))
    if model.shared_ffn:
        yield from _mlp(model, "shared_expert", model.shared_ffn)
    if model.shared_gate:
        yield ModelParameter("shared_gate", "weight", (1, model.hidden))


def _mlp(model: Architecture, role: str, width: int) -> Iterator[ModelParameter]:
    for name in ("gate", "up") if model.gated else ("in",):
        yield from _column_parallel(f"{role}.{name}", width, model.hidden, model.bias)
    yield from _row_parallel(f"{role}.down", model.hidden, width, model.bias)


def _column_parallel(role: str, outputs: int, inputs: int, bias: bool) -> Iterator[ModelParameter]:
    yield ModelParameter(role, "weight", (outputs, inputs), is_split=True)
    if bias:
        yield ModelParameter(role, "bias", (outputs,), is_split=True)


def _row_parallel(role: str, outputs: int, inputs: int, bias: bool) -> Iterator[ModelParameter]:
    yield ModelParameter(role, "weight", (outputs, inputs), is_split=True)
    if bias:
        yield ModelParameter(role, "bias", (outputs,))


def _norm(model: Architecture, role: str, width: int) -> Iterator[ModelParameter]:
    yield ModelParameter(role, "weight", (width,))
    if model.norm == "layernorm":
        yield ModelParameter(role, "bias", (width,))
