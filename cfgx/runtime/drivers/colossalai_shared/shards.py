"""Whole tensors, by Hugging Face name, from the pieces that the ranks hold."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .. import tiny
from ..recording import RankRun, norm


class Piece(NamedTuple):
    """A run of elements of one parameter, or of its gradient."""

    name: str
    shape: tuple[int, ...]  # of this tensor rank's part of the parameter
    start: int  # in that part, flattened
    values: Any


def piece(name: str, shape: Iterable[int], start: int, tensor: Any, divisor: float = 1.0) -> Piece:
    """A copy of `tensor` as it is now, less any padding beyond the end of `shape`."""
    sizes = tuple(shape)
    values = tensor.detach().flatten()[: max(0, math.prod(sizes) - start)]
    return Piece(name, sizes, start, (values.to("cpu", torch.float64) / divisor).numpy())


def record(
    run: RankRun,
    rate: float,
    loss: float | None,
    weights: list[Piece],
    gradients: list[Piece],
    tensor_rank: int,
) -> None:
    """Close a step on every rank; the first one reports the whole model."""
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, (tensor_rank, weights, gradients))
    whole_weights, grad_norm = {}, None
    if run.rank == 0:
        whole_weights = _assemble((part, each) for part, pieces, _ in ranks for each in pieces)
        whole_gradients = _assemble((part, each) for part, _, pieces in ranks for each in pieces)
        grad_norm = norm(whole_gradients.values()) if whole_gradients else None
    run.record(rate=rate, loss=loss, grad_norm=grad_norm, weights=whole_weights)


def _assemble(pieces: Iterable[tuple[int, Piece]]) -> dict[str, Any]:
    by_name: dict[str, dict[int, list[Piece]]] = defaultdict(lambda: defaultdict(list))
    for tensor_rank, each in pieces:
        by_name[each.name][tensor_rank].append(each)
    return {
        name: _join([_average(parts[rank]) for rank in sorted(parts)], tiny.weights()[name].shape)
        for name, parts in by_name.items()
    }


def _average(pieces: list[Piece]) -> Any:
    """Where data ranks hold the same elements, their mean. An element that none holds is not a number."""
    total, holders = torch.zeros(2, math.prod(pieces[0].shape), dtype=torch.float64)
    for each in pieces:
        span = slice(each.start, each.start + len(each.values))
        total[span] += torch.from_numpy(each.values)
        holders[span] += 1
    return (total / holders).view(pieces[0].shape)


def _join(parts: list[Any], shape: tuple[int, ...]) -> Any:
    """The tensor ranks' parts side by side, less the padding of a vocabulary."""
    for axis, size in enumerate(shape):
        if parts[0].shape[axis] != size:
            return torch.cat(parts, axis).narrow(axis, 0, size)
    return parts[0]
