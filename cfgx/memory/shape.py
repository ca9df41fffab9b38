"""A transformer's parameters, and each rank's share of them."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

MOST_LAYERS = 10_000


class Shape(NamedTuple):
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocab: int
    positions: int = 0
    """Rows of a learned position table."""
    gated: bool = False
    tied: bool = True
    norm_vectors: int = 2
    """2 for LayerNorm, 1 for RMSNorm."""
    norms: int = 2
    """In each layer."""
    qkv_bias: bool = True
    out_bias: bool = True
    mlp_bias: bool = True
    experts: int = 0
    experts_per_token: int = 1
    expert_ffn: int = 0
    shared_ffn: int = 0
    dense_layers: frozenset[int] = frozenset()
    """Those without experts, in a model that has some."""
    latent: tuple[int, int, int, int] | None = None
    """Latent attention: the ranks of q (0 for none) and kv, and a head's rotary and value sizes."""
    layer_extra: int = 0
    """Further parameters of each layer, such as norms on q and k."""
    outer_extra: int = 0

    def with_decoder(self, layers: int) -> Shape:
        """This as an encoder, before a decoder whose cross-attention is spread over all layers."""
        both = self.layers + layers
        return self._replace(layers=both, layer_extra=round(self.attention(1) * layers / both))

    def has_experts(self, layer: int) -> bool:
        return self.experts > 0 and layer not in self.dense_layers

    def mlp(self, width: int, tensor: int) -> float:
        inputs = 2 if self.gated else 1
        biases = inputs * width / tensor + self.hidden if self.mlp_bias else 0
        return (inputs + 1) * self.hidden * width / tensor + biases if width else 0

    def attention(self, tensor: int) -> float:
        hidden, queries = self.hidden, self.heads * self.head_size
        if self.latent:
            q_rank, kv_rank, rotary, value = self.latent
            down = hidden * (q_rank + kv_rank + rotary)
            up = (q_rank or hidden) * (self.head_size + rotary) + kv_rank * (self.head_size + value)
            return down + q_rank + kv_rank + self.heads * (up + value * hidden) / tensor
        qkv = queries + 2 * self.kv_heads * self.head_size
        return (hidden * (qkv + queries) + qkv * self.qkv_bias) / tensor + hidden * self.out_bias

    def layer(self, index: int, tensor: int = 1, expert_split: int = 1) -> tuple[float, float]:
        """One rank's parameters of a layer: those that all replicas hold, and those of its experts."""
        common = self.attention(tensor) + self.norms * self.norm_vectors * self.hidden + self.layer_extra
        if not self.has_experts(index):
            return common + self.mlp(self.ffn, tensor), 0
        common += self.experts * self.hidden + self.mlp(self.shared_ffn, tensor)
        return common, self.experts * self.mlp(self.expert_ffn, 1) / expert_split

    def ends(self, first: bool, last: bool, tensor: int = 1) -> float:
        """The embeddings, and the final norm and head. A last stage keeps a copy of a tied embedding."""
        table = self.vocab * self.hidden / tensor
        before = table + self.positions * self.hidden
        after = self.norm_vectors * self.hidden + self.outer_extra + (0 if self.tied and first else table)
        return before * first + after * last

    @property
    def parameters(self) -> int:
        return _count_parameters(self)


@lru_cache(maxsize=16)  # every pipeline stage asks
def _count_parameters(shape: Shape) -> int:
    return round(shape.ends(True, True) + sum(sum(shape.layer(index)) for index in range(shape.layers)))


class Share(NamedTuple):
    """What one rank of a pipeline stage has of the model, in parameters."""

    whole: float
    shard: float
    """Its part of `whole`, once that is divided among its replicas."""
    layer: float
    """The largest unit that is gathered at once."""
    tensor: float
    """The largest single tensor."""
    tensors: int
