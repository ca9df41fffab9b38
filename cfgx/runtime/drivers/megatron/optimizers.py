"""Looking into Megatron's live optimizer: what it holds for each parameter, and where."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from megatron.core.optimizer.cpu_offloading.hybrid_optimizer import HybridDeviceOptimizer
from torch.distributed.tensor import DTensor


class Master(NamedTuple):
    """This rank's share of the fp32 weights that the optimizer updates, and their parameter group."""

    weights: torch.Tensor
    group: dict[str, Any]


def _wrappers(optimizer: Any) -> list[Any]:
    chain = getattr(optimizer, "chained_optimizers", [optimizer])
    return [wrapper for wrapper in chain if not wrapper.is_stub_optimizer]


def masters(optimizer: Any, parameters: Sequence[Any]) -> dict[Any, Master]:
    found = {}
    for wrapper in _wrappers(optimizer):
        offloaded = getattr(wrapper.optimizer, "param_to_inner_param", {})
        for parameter, held, group in _held(wrapper, parameters):
            weights = offloaded.get(held, held)
            found[parameter] = Master(weights.to_local() if isinstance(weights, DTensor) else weights, group)
    return found


def _held(wrapper: Any, parameters: Sequence[Any]) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    groups = wrapper.optimizer.param_groups
    if hasattr(wrapper, "model_param_group_index_map"):  # the distributed optimizer's flat shards
        for parameter, (group, place) in wrapper.model_param_group_index_map.items():
            yield parameter, groups[group]["params"][place], groups[group]
        return
    found = {held: (held, group) for group in groups for held in group["params"]}
    # Megatron-FSDP swaps a model's parameters with the optimizer's shards of them, and back.
    found |= {held.orig_param: entry for held, entry in found.items() if hasattr(held, "orig_param")}
    for parameter in parameters:
        entry = found.get(parameter) or found.get(getattr(parameter, "main_param", None))
        if entry:
            yield parameter, *entry


def is_offloaded(optimizer: Any) -> bool:
    """Whether host copies of device weights were really stepped."""
    hybrids = [w.optimizer for w in _wrappers(optimizer) if isinstance(w.optimizer, HybridDeviceOptimizer)]
    return any(
        copy in host.state
        for hybrid in hybrids
        for host in hybrid.cpu_optimizers
        for copy in hybrid.cpu_copys_map_gpu_param
    )


def stage(chunks: Sequence[Any], held: dict[Any, Master], whole: int) -> int:
    """How much is sharded, by the size of what this rank keeps against the `whole` of its layers."""
    state = sum(master.weights.numel() for master in held.values())
    if hasattr(chunks[0], "param_and_grad_buffer"):  # Megatron-FSDP
        groups = [group for chunk in chunks for group in chunk.param_and_grad_buffer.parameter_groups]
        gradients = sum(group.main_grad_buffer.data.numel() for group in groups)
        weights = sum(
            (group.model_weight_buffer or group.main_weight_buffer).data.numel() for group in groups
        )
    elif isinstance(next(iter(held)), DTensor):  # PyTorch's FSDP2 keeps a gradient like its parameter
        gradients = weights = sum(parameter.to_local().numel() for parameter in held)
    else:
        gradients = sum(buffer.grad_data.numel() for chunk in chunks for buffer in chunk.buffers)
        weights = sum(parameter.numel() for chunk in chunks for parameter in chunk.parameters())
    return sum(kept < whole for kept in (state, gradients, weights))
