"""Where each piece of the Hugging Face Llama lives in Megatron's GPTModel, in both directions."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from megatron.core import parallel_state

if TYPE_CHECKING:
    from cfgx.models import llama_modules as weight_map
    from cfgx.models.families import llama
else:
    weight_map = import_module("..models.llama_modules", __package__)
    llama = import_module("..models.families.llama", __package__)

_WHOLE = slice(None)


class WeightBlock(NamedTuple):
    """A block of a Hugging Face tensor. A Megatron parameter is its pieces, stacked row-wise."""

    name: str
    block: tuple[slice, ...]


class MegatronWeights:
    """Moves the small model's weights into this rank's part of a GPTModel, and back out of all ranks."""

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
        blocks: list[tuple[WeightBlock, torch.Tensor]] = []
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

    def parameters(self) -> Iterator[tuple[Any, list[WeightBlock]]]:
        for model in self.models:
            for name, parameter in model.named_parameters():
                yield parameter, self._pieces(model, name)

    def _pieces(self, model: Any, name: str) -> list[WeightBlock]:
        module, _, kind = name.rpartition(".")
        mapping, numbers = llama.WEIGHT_MAP.find(module)
        # Each stage numbers its layers from 0; `layer_number` counts through the whole model, from 1.
        layer = [model.decoder.layers[index].layer_number - 1 for index in numbers]

        def named(pattern: str) -> str:
            return f"{weight_map.numbered(pattern, layer)}.{kind}"

        match mapping:
            case weight_map.VocabParallel():
                return [self._share(named(mapping.transformers))]
            case weight_map.RowParallel() if kind == "weight":
                return [self._share(named(mapping.transformers), axis=1)]
            case weight_map.RowParallel() | weight_map.Norm():
                return [WeightBlock(named(mapping.transformers), (_WHOLE,))]
            case weight_map.GatedMLP():
                return [self._share(named(mapping.gate)), self._share(named(mapping.up))]
            case weight_map.FusedQKV():
                groups = model.config.num_query_groups // model.config.tensor_model_parallel_size
                return [
                    self._share(named(pattern), part=group, parts=groups)
                    for group in range(groups)
                    for pattern in (mapping.query, mapping.key, mapping.value)
                ]

    def _share(self, name: str, axis: int = 0, part: int = 0, parts: int = 1) -> WeightBlock:
        """One of `parts` equal parts of this tensor-parallel rank's share."""
        ranks = parallel_state.get_tensor_model_parallel_world_size()
        width = self._weights[name].shape[axis] // (ranks * parts)
        start = (parallel_state.get_tensor_model_parallel_rank() * parts + part) * width
        return WeightBlock(name, (*[_WHOLE] * axis, slice(start, start + width)))


def _from_every_rank(value: Any, group: Any) -> list[Any]:
    if group.size() == 1:
        return [value]
    values = [None] * group.size()
    torch.distributed.all_gather_object(values, value, group=group)
    return values
