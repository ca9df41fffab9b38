"""The small model in the forms that the legacy engine needs. A config does not make them."""

from __future__ import annotations

from typing import Any

import torch
from colossalai.accelerator import get_accelerator
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.nn import Linear1D_Col
from colossalai.legacy.nn.layer.wrapper import PipelineSharedModuleWrapper
from colossalai.legacy.zero.init_ctx.init_context import ZeroContextMgr
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.pytorch_utils import Conv1D

from .. import own_model, tiny, trainee
from ..colossalai_shared.shards import Form


class NamedModel:
    """A Transformers model, and the names and shapes of its parameters by their ids."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.names: dict[int, str] = {}
        self.shapes: dict[int, tuple[int, ...]] = {}
        self._stored_transposed = [name for name, each in module.named_modules() if isinstance(each, Conv1D)]
        self.index()

    def index(self) -> None:
        """Call it again once layers have been swapped. A sharded parameter keeps the shape that it had."""
        names = trainee.current().names(self.module)
        self.names = {id(parameter): name for parameter, name in names.items()}
        self.shapes = {id(each): self.shapes.get(id(each), tuple(each.shape)) for each in names}
        self._kept = list(names)  # so that no id is used again

    def forms(self) -> dict[str, Form]:
        """The matrices that a swapped layer holds the other way round."""
        return {
            f"{name}.weight": "transposed"
            for name in self._stored_transposed
            if isinstance(self.module.get_submodule(name), Linear1D_Col)
        }

    def split_1d(self) -> None:
        """Once the runtime is up, swap the linear layers for 1d ones, but not experts, pooler or head."""
        for path, parent in list(self.module.base_model.named_modules()):
            for name, layer in list(parent.named_children()):
                stays_whole = "experts" in path or name == "gate" or "pooler" in (path, name)
                if isinstance(layer, nn.Linear | Conv1D) and not stays_whole:
                    setattr(parent, name, _columns_of(layer))
        self.index()


def _columns_of(layer: Any) -> Any:
    rank, size = gpc.get_local_rank(ParallelMode.TENSOR), gpc.tensor_parallel_size
    weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    part = Linear1D_Col(*weight.T.shape, bias=layer.bias is not None, gather_output=True)
    with torch.no_grad():
        part.weight.copy_(weight.chunk(size)[rank])
        if layer.bias is not None:
            part.bias.copy_(layer.bias.chunk(size)[rank])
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


def own_stage(model: Any, chunks: int, *, recompute: bool) -> list[Any]:
    """This pipeline rank's chunks of `model`, whose layers divide evenly among them."""
    row = list(trainee.current().sequential(model))
    places = [index for index, layer in enumerate(row) if isinstance(layer, tiny.Block | own_model.Block)]
    blocks = [Recomputed(row[index]) if recompute else row[index] for index in places]
    _share_tied_table(model)
    count = gpc.pipeline_parallel_size * chunks
    parts = [blocks[len(blocks) * n // count : len(blocks) * (n + 1) // count] for n in range(count)]
    parts[0][:0] = row[: places[0]]
    parts[-1] += row[places[-1] + 1 :]
    own = parts[gpc.get_local_rank(ParallelMode.PIPELINE) :: gpc.pipeline_parallel_size]
    return [nn.Sequential(*part) for part in own]


def _share_tied_table(model: Any) -> None:
    """As a script with a tied head does, so that the first and the last stage keep one table."""
    table, last = model.get_input_embeddings().weight, gpc.pipeline_parallel_size - 1
    if table is trainee.current().head(model).weight:
        ends = PipelineSharedModuleWrapper([0, last])
        if gpc.get_local_rank(ParallelMode.PIPELINE) in (0, last):
            table.data = table.data.to(get_accelerator().get_current_device())
            ends.register_parameter(table)
