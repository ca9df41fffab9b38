"""The tiny Llama in the forms that the legacy engine needs. A config does not make them."""

from __future__ import annotations

from typing import Any

import torch
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.nn import Linear1D_Col, Linear1D_Row
from colossalai.legacy.zero.init_ctx.init_context import ZeroContextMgr
from torch import nn
from torch.utils.checkpoint import checkpoint

from .. import tiny

_ROW_PARALLEL = ("o_proj", "down_proj")


class NamedLlama:
    """A Llama, and the Hugging Face names and shapes of its parameters by their ids."""

    def __init__(self, llama: Any) -> None:
        self.llama = llama
        self.names: dict[int, str] = {}
        self.shapes: dict[int, tuple[int, ...]] = {}
        self._index()

    def _index(self) -> None:
        self.names = {id(parameter): name for name, parameter in self.llama.named_parameters()}
        self.shapes = {id(parameter): tuple(parameter.shape) for parameter in self.llama.parameters()}

    def split_1d(self) -> None:
        """Swap the decoder's linear layers for ColossalAI's 1d ones, once the runtime is up."""
        for layer in self.llama.model.layers:
            for part in (layer.self_attn, layer.mlp):
                for name, linear in list(part.named_children()):
                    if isinstance(linear, nn.Linear):
                        setattr(part, name, _part_of(linear, by_rows=name in _ROW_PARALLEL))
        self._index()


def _part_of(linear: Any, *, by_rows: bool) -> Any:
    rank, size = gpc.get_local_rank(ParallelMode.TENSOR), gpc.tensor_parallel_size
    part = (Linear1D_Row if by_rows else Linear1D_Col)(linear.in_features, linear.out_features)
    with torch.no_grad():
        part.weight.copy_(linear.weight.chunk(size, 1 if by_rows else 0)[rank])
        part.bias.copy_(linear.bias if by_rows else linear.bias.chunk(size)[rank])
    return part


def hand_to_zero(model: Any) -> None:
    """Give finished modules to the open ZeroInitContext, as it takes each one whose constructor returns."""
    for module in reversed(list(model.modules())):
        ZeroContextMgr().current_context._post_init_method(module)


class Recomputed(nn.Module):
    """A block under activation checkpointing."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, hidden: Any) -> Any:
        return checkpoint(self.block, hidden, use_reentrant=True)


def own_stage(llama: Any, chunks: int, *, recompute: bool) -> list[Any]:
    """This pipeline rank's chunks of `llama`, whose layers divide evenly among them."""
    first, *blocks, norm, head = tiny.sequential(llama)
    blocks = [Recomputed(block) if recompute else block for block in blocks]
    count = gpc.pipeline_parallel_size * chunks
    parts = [blocks[len(blocks) * n // count : len(blocks) * (n + 1) // count] for n in range(count)]
    parts[0].insert(0, first)
    parts[-1] += [norm, head]
    own = parts[gpc.get_local_rank(ParallelMode.PIPELINE) :: gpc.pipeline_parallel_size]
    return [nn.Sequential(*part) for part in own]
