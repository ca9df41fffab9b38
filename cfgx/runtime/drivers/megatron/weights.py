"""Where each of the shared weights lives in Megatron's model, in both directions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from megatron.core import parallel_state

from .. import roles, tiny
from ..tiny_data import FAMILY

if TYPE_CHECKING:
    from cfgx.models import weight_map
else:
    weight_map = import_module("..models.weight_map", __package__)

_WHOLE = slice(None)


class Share(NamedTuple):
    """A block of a whole tensor. A Megatron parameter is its shares, stacked row-wise."""

    name: str
    shape: tuple[int, ...]
    """Of the whole tensor."""
    block: tuple[slice | list[int], ...]
    size: int


class MegatronWeights:
    """Moves the shared weights into this rank's part of a model, and back out of all ranks.

    The tensors are named by their roles, but the stand-in's as in the Llama class.
    """

    def __init__(self, models: Sequence[Any] = (), *, stand_in: bool = False) -> None:
        self._stand_in = stand_in
        self.models = list(models)
        self.spreads: dict[str, list[float]] = {}
        self.initial: dict[str, torch.Tensor] = {}
        self._shares: dict[tuple[Any, str], list[Share]] = {}

    def load(self, models: list[Any]) -> list[Any]:
        """A hook for Megatron's builder, which calls it with this rank's chunks before it wraps them."""
        self.models += models
        with torch.no_grad():
            for parameter, shares in self.parameters(models):
                parts = parameter.flatten().split([share.size for share in shares])
                for name in {share.name for share in shares}:
                    own = [part for part, share in zip(parts, shares, strict=True) if share.name == name]
                    # A tied head on a later stage starts at zero, and is given the embedding's weights.
                    if name not in self.spreads and (name != "embedding.weight" or parameter.any()):
                        self.spreads[name] = roles.spread(torch.cat(own))
                parameter.copy_(torch.cat([self._initial(share)[share.block] for share in shares]))
        return models

    def _initial(self, share: Share) -> torch.Tensor:
        if share.name not in self.initial:
            weight = tiny.weights()[share.name] if self._stand_in else roles.shared_weight(*share[:2])
            self.initial[share.name] = weight
        return self.initial[share.name]

    def gather(self, masters: Mapping[Any, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The whole model from each rank's `masters`. A block that no rank holds stays NaN."""
        blocks = self._from_replicas(masters, False, parallel_state.get_data_parallel_group())
        if parallel_state.get_expert_model_parallel_world_size() > 1:
            own = self._from_replicas(masters, True, parallel_state.get_expert_data_parallel_group())
            for experts in _from_every_rank(own, parallel_state.get_expert_model_parallel_group()):
                blocks += experts
        whole: dict[str, torch.Tensor] = {}
        for rank_blocks in _from_every_rank(blocks, parallel_state.get_model_parallel_group()):
            for share, value in rank_blocks:
                if share.name not in whole:
                    whole[share.name] = torch.full_like(self._initial(share), torch.nan)
                whole[share.name][share.block] = value.view_as(whole[share.name][share.block])
        return whole

    def _from_replicas(
        self, masters: Mapping[Any, torch.Tensor], experts: bool, group: Any
    ) -> list[tuple[Share, torch.Tensor]]:
        held = [each for each in self.parameters() if is_own_expert(each[0]) == experts]
        shards = [masters.get(parameter, torch.empty(0)) for parameter, _ in held]
        shards = [shard.detach().to("cpu", torch.float32, copy=True).flatten() for shard in shards]
        blocks: list[tuple[Share, torch.Tensor]] = []
        for (_, shares), *copies in zip(held, *_from_every_rank(shards, group), strict=True):
            # Sharded or replicated, the data-parallel ranks' parts in order begin with the whole parameter.
            sizes = [share.size for share in shares]
            values = torch.cat(copies)[: sum(sizes)].split(sizes)
            blocks += zip(shares, map(torch.clone, values), strict=True)
        return blocks

    def size(self) -> int:
        """How many weights this rank has in common with its data-parallel peers, before any sharding."""
        common = (shares for parameter, shares in self.parameters() if not is_own_expert(parameter))
        return sum(share.size for shares in common for share in shares)

    def shapes(self) -> dict[str, list[int]]:
        return {share.name: list(share.shape) for _, shares in self.parameters() for share in shares}

    def modules(self) -> Iterator[tuple[str, Any]]:
        """Each with its path in the whole model."""
        for model in self.models:
            for path, module in model.named_modules():
                yield _in_whole_model(model, path), module

    def parameters(self, models: Sequence[Any] = ()) -> Iterator[tuple[Any, list[Share]]]:
        for model in models or self.models:
            for name, parameter in model.named_parameters():
                if (model, name) not in self._shares:  # before any wrapper flattens or shards it
                    self._shares[model, name] = self._cut(model, _in_whole_model(model, name), parameter)
                yield parameter, self._shares[model, name]

    def _cut(self, model: Any, name: str, parameter: Any) -> list[Share]:
        path, _, kind = name.rpartition(".")
        module, numbers = weight_map.split_numbers(path)
        config, shape = model.config, tuple(parameter.shape)
        role, split = weight_map.MEGATRON_MODULES.get(module, (None, "not"))
        if role and len(numbers) > 1:  # each rank numbers its experts from 0
            own = config.num_moe_experts // config.expert_model_parallel_size
            numbers[1] += own * parallel_state.get_expert_model_parallel_rank()
        if role == "head" and kind == "bias":
            role = "head_bias"
        elif role == "head" and model.share_embeddings_and_output_weights:
            role = "embedding"
        elif role == "attention.query_norm" and config.multi_latent_attention:
            role = "attention.query_down_norm"

        def named(role: str) -> str:
            if self._stand_in:
                return f"{weight_map.numbered(FAMILY.names[role], numbers)}.{kind}"
            return roles.role_name(role, numbers, kind)

        if role is None:
            axis = parameter.partition_dim if getattr(parameter, "tensor_model_parallel", False) else None
            return [_share(name, shape, axis)]
        if role == "attention.qkv":
            return _projections(model, named, shape)
        if role in ("attention.query_norm", "attention.key_norm"):
            return [Share(named(role), shape, (_channels(model, shape[0]),), shape[0])]
        if role.endswith(".in") and config.gated_linear_unit:
            half = (shape[0] // 2, *shape[1:])
            return [_share(named(role.removesuffix("in") + part), half, 0) for part in ("gate", "up")]
        axes = {"rows": 0, "columns": 1 if kind == "weight" else None, "not": None}
        return [_share(named(role), shape, axes[split])]


def is_own_expert(parameter: Any) -> bool:
    """Whether expert parallelism gives the data-parallel peers other weights in its place."""
    return parallel_state.get_expert_model_parallel_world_size() > 1 and not getattr(
        parameter, "allreduce", True
    )


def layers_of(model: Any) -> Any:
    return (model.encoder if hasattr(model, "encoder") else model.decoder).layers


def _in_whole_model(model: Any, path: str) -> str:
    """Each stage numbers its layers from 0; `layer_number` counts through the whole model, from 1."""
    path = re.sub(r"^encoder\.", "decoder.", path)
    return re.sub(
        r"(?<=^decoder\.layers\.)\d+", lambda at: str(layers_of(model)[int(at[0])].layer_number - 1), path
    )


def _place() -> tuple[int, int]:
    return (
        parallel_state.get_tensor_model_parallel_rank(),
        parallel_state.get_tensor_model_parallel_world_size(),
    )


def _share(name: str, shape: tuple[int, ...], axis: int | None) -> Share:
    """This tensor-parallel rank's part, which has this shape, of a tensor that is split along `axis`."""
    size = torch.Size(shape).numel()
    if axis is None:
        return Share(name, shape, (_WHOLE,), size)
    (rank, ranks), width = _place(), shape[axis]
    whole = (*shape[:axis], width * ranks, *shape[axis + 1 :])
    return Share(name, whole, (*[_WHOLE] * axis, slice(rank * width, (rank + 1) * width)), size)


def _projections(model: Any, named: Any, shape: tuple[int, ...]) -> list[Share]:
    """The rows come by group: its queries, their gates if there are any, its key and its value."""
    config, (rank, ranks) = model.config, _place()
    size, groups = config.kv_channels, config.num_query_groups
    queries = config.num_attention_heads // groups
    heads = {"query": queries, "gate": queries if config.attention_output_gate else 0, "key": 1, "value": 1}
    rotated, shares = _channels(model, size), []
    for group in range(rank * groups // ranks, (rank + 1) * groups // ranks):
        for part, count in ((part, count) for part, count in heads.items() if count):
            channels = rotated if part in ("query", "key") else range(size)
            rows = [head * size + at for head in range(group * count, (group + 1) * count) for at in channels]
            whole = (groups * count * size, *shape[1:])
            elements = len(rows) * torch.Size(shape[1:]).numel()
            shares.append(Share(named(f"attention.{part}"), whole, (rows,), elements))
    return shares


def _channels(model: Any, size: int) -> list[int]:
    """A head's channels in Megatron's order. Interleaved, it rotates neighbours together and not halves."""
    rotary = getattr(model, "rotary_pos_emb", None)
    half = len(rotary.inv_freq) if rotary is not None and model.config.rotary_interleaved else 0
    return [*(channel for first in range(half) for channel in (first, first + half)), *range(2 * half, size)]


def _from_every_rank(value: Any, group: Any) -> list[Any]:
    if group.size() == 1:
        return [value]
    values = [None] * group.size()
    torch.distributed.all_gather_object(values, value, group=group)
    return values
