"""Whole tensors, by Hugging Face name, from the pieces that the ranks hold."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist

from .. import trainee
from ..recording import RankRun, norm

Form = Literal["plain", "fused", "transposed"]
"""How a tensor rank's part lies in the whole. A fused one has its own queries, keys and values in a row."""


class Piece(NamedTuple):
    """A run of elements of one parameter, or of its gradient."""

    name: str
    shape: tuple[int, ...]  # of this tensor rank's part of the parameter
    start: int  # in that part, flattened
    values: Any
    form: Form = "plain"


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
    whole, initial = {}, trainee.current().weights()
    for name, parts in by_name.items():
        form = next(iter(parts.values()))[0].form
        whole[name] = _join([_average(parts[rank]) for rank in sorted(parts)], initial[name].shape, form)
    return whole


def _average(pieces: list[Piece]) -> Any:
    """Where data ranks hold the same elements, their mean. An element that none holds is not a number."""
    total, holders = torch.zeros(2, math.prod(pieces[0].shape), dtype=torch.float64)
    for each in pieces:
        span = slice(each.start, each.start + len(each.values))
        total[span] += torch.from_numpy(each.values)
        holders[span] += 1
    return (total / holders).view(pieces[0].shape)


def _join(parts: list[Any], shape: tuple[int, ...], form: Form) -> Any:
    """The tensor ranks' parts side by side, less the padding of a vocabulary."""
    if form == "fused":
        return torch.cat([part.unflatten(-1, (3, -1)) for part in parts], -1).flatten(-2)
    if form == "transposed":
        return torch.cat(parts).T
    for axis, size in enumerate(shape):
        if parts[0].shape[axis] != size:
            return torch.cat(parts, axis).narrow(axis, 0, size)
    return parts[0]
