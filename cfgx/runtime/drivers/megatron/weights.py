"""Where each piece of the Hugging Face Llama lives in Megatron's GPTModel, in both directions."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from megatron.core import parallel_state

_WHOLE = slice(None)
_VOCABULARY = {
    "embedding.word_embeddings.weight": "model.embed_tokens.weight",
    "output_layer.weight": "lm_head.weight",
}
_NORMS = {"input_layernorm": "input_layernorm", "pre_mlp_layernorm": "post_attention_layernorm"}
_SPLIT_BY_INPUT = {"self_attention.linear_proj": "self_attn.o_proj", "mlp.linear_fc2": "mlp.down_proj"}


class Piece(NamedTuple):
    """A block of a Hugging Face tensor. A Megatron parameter is its pieces, stacked row-wise."""

    name: str
    block: tuple[slice, ...]


class WeightMap:
    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        self._weights = weights
        self.models: list[Any] = []

    def load(self, models: list[Any]) -> list[Any]:
        """A hook for Megatron's builder, which calls it with this rank's chunks before it wraps them."""
        self.models = models
        with torch.no_grad():
            for parameter, pieces in self.parameters():
                parameter.copy_(torch.cat([self._weights[name][block] for name, block in pieces]))
        return models

    def gather(self, masters: Mapping[Any, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The whole model from each rank's `masters`. A block that no rank holds stays NaN."""
        held = list(self.parameters())
        shards = [masters.get(parameter, torch.empty(0)) for parameter, _ in held]
        shards = [shard.detach().to("cpu", torch.float32, copy=True).flatten() for shard in shards]
        replicas = _from_every_rank(shards, parallel_state.get_data_parallel_group())
        blocks: list[tuple[Piece, torch.Tensor]] = []
        for (_, pieces), *copies in zip(held, *replicas, strict=True):
            # Sharded or replicated, the data-parallel ranks' parts in order begin with the whole parameter.
            sizes = [self._weights[name][block].numel() for name, block in pieces]
            values = torch.cat(copies)[: sum(sizes)].split(sizes)
            blocks += zip(pieces, map(torch.clone, values), strict=True)
        whole = {name: torch.full(weight.shape, torch.nan) for name, weight in self._weights.items()}
        for rank_blocks in _from_every_rank(blocks, parallel_state.get_model_parallel_group()):
            for (name, block), value in rank_blocks:
                whole[name][block] = value.view_as(whole[name][block])
        return whole

    def size(self) -> int:
        """How many weights this rank's part of the model has, before any data-parallel sharding."""
        pieces = (piece for _, pieces in self.parameters() for piece in pieces)
        return sum(self._weights[name][block].numel() for name, block in pieces)

    def parameters(self) -> Iterator[tuple[Any, list[Piece]]]:
        for model in self.models:
            for name, parameter in model.named_parameters():
                yield parameter, self._pieces(model, name)

    def _pieces(self, model: Any, name: str) -> list[Piece]:
        if name in _VOCABULARY:
            return [self._share(_VOCABULARY[name])]
        if name == "decoder.final_layernorm.weight":
            return [Piece("model.norm.weight", (_WHOLE,))]
        _, _, index, *path, kind = name.split(".")
        module = ".".join(path)
        # Each stage numbers its layers from 0; `layer_number` counts through the whole model, from 1.
        layer = f"model.layers.{model.decoder.layers[int(index)].layer_number - 1}"
        if module in _NORMS:
            return [Piece(f"{layer}.{_NORMS[module]}.weight", (_WHOLE,))]
        if module in _SPLIT_BY_INPUT:
            target = f"{layer}.{_SPLIT_BY_INPUT[module]}.{kind}"
            return [self._share(target, axis=1) if kind == "weight" else Piece(target, (_WHOLE,))]
        if module == "mlp.linear_fc1":
            return [self._share(f"{layer}.mlp.{half}_proj.{kind}") for half in ("gate", "up")]
        if module == "self_attention.linear_qkv":
            groups = model.config.num_query_groups // model.config.tensor_model_parallel_size
            return [
                self._share(f"{layer}.self_attn.{role}_proj.{kind}", part=group, parts=groups)
                for group in range(groups)
                for role in "qkv"
            ]
        raise LookupError(f"Megatron's parameter {name} has no counterpart in the tiny model")

    def _share(self, name: str, axis: int = 0, part: int = 0, parts: int = 1) -> Piece:
        """One of `parts` equal parts of this tensor-parallel rank's share."""
        ranks = parallel_state.get_tensor_model_parallel_world_size()
        width = self._weights[name].shape[axis] // (ranks * parts)
        start = (parallel_state.get_tensor_model_parallel_rank() * parts + part) * width
        return Piece(name, (*[_WHOLE] * axis, slice(start, start + width)))


def _from_every_rank(value: Any, group: Any) -> list[Any]:
    if group.size() == 1:
        return [value]
    values = [None] * group.size()
    torch.distributed.all_gather_object(values, value, group=group)
    return values
