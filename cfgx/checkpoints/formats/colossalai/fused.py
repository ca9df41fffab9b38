"""GPT-2's `c_attn` holds all queries, then all keys, then all values, and each tensor rank has some of each.

The Booster undoes that split when it saves a weight. The optimizer's states it merely joins, rank after rank.
"""

from __future__ import annotations

from collections.abc import Mapping

from ... import tensors
from ...state import LazyTensor, Slot

# How much smaller the keys' states must be at one tensor size than at any other.
_MARGIN = 30


def fused_names(parameters: Mapping[str, Mapping[Slot, LazyTensor]]) -> list[str]:
    shapes = {name: slots["weight"].shape for name, slots in parameters.items()}
    modules = {
        name.removesuffix(".weight")
        for name, shape in shapes.items()
        if name.endswith(".attn.c_attn.weight") and shape[-1] == 3 * shape[0]
    }
    return [name for name in shapes if name.rpartition(".")[0] in modules]


def by_rank(tensor: LazyTensor, ranks: int) -> LazyTensor:
    return _swap_blocks(tensor, 3, ranks)


def by_role(tensor: LazyTensor, ranks: int) -> LazyTensor:
    """The inverse of `by_rank`."""
    return _swap_blocks(tensor, ranks, 3)


def _swap_blocks(tensor: LazyTensor, outer: int, inner: int) -> LazyTensor:
    if 1 in (outer, inner):
        return tensor
    axis, width = len(tensor.shape) - 1, tensor.shape[-1] // (outer * inner)
    starts = [(one * inner + other) * width for other in range(inner) for one in range(outer)]
    return tensors.concatenate([tensors.narrow(tensor, axis, start, width) for start in starts], axis)


def evident_tensor_size(fused: Mapping[str, Mapping[Slot, LazyTensor]]) -> int | None:
    """The softmax ignores the keys' bias, so its gradient is mere rounding, which shows where they are."""
    biases = [
        [abs(value) ** 0.5 for value in tensors.values(slots["exp_avg_sq"])]
        if "exp_avg_sq" in slots
        else [abs(value) for value in tensors.values(slots["momentum"])]
        for name, slots in fused.items()
        if name.endswith(".bias") and len(slots) > 1
    ]
    if not biases:
        return None
    totals, hidden = [sum(column) for column in zip(*biases, strict=True)], len(biases[0]) // 3
    keys = {
        ranks: sum(total for at, total in enumerate(totals) if at // (hidden // ranks) % 3 == 1)
        for ranks in range(1, hidden + 1)
        if hidden % ranks == 0
    }
    best, *others = sorted(keys, key=keys.__getitem__)
    return best if all(keys[best] * _MARGIN < keys[other] for other in others) else None
