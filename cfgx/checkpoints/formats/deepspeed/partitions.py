"""ZeRO's optimizer files, in which each data rank has a flat partition of each group."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Any, TypeVar

from cfgx.base.findings import CfgxError

from ...errors import mismatch, not_whole, unsupported
from ...positions import group_settings
from ...spans import ITEM_SIZES, Span, located, spans
from ...state import LazyTensor, ParameterGroup
from ...tensors import concatenate, flatten, stretch
from . import files
from .optimizers import Optimized, Slots, kind_of, moments_in, steps_in
from .scaler import scaler_fields

Shapes = Mapping[str, Sequence[int]]
Partitions = dict[Path, dict[str, Any]]
"""The optimizer state in the file of each data rank."""
Held = TypeVar("Held")
_ALIGNMENT = 64  # a group is padded by fewer elements than this for each rank


def load_partitions(folder: Path, model_rank: int, data_size: int) -> Partitions:
    found = files.matching(folder, files.OPTIMIZER_FILE)
    prefix = found[0][1] if found else ""
    paths = [folder / files.optimizer_file(prefix, model_rank, rank) for rank in range(data_size)]
    ranks = {paths[0]: files.load_dict(paths[0])["optimizer_state_dict"]}
    counts = ranks[paths[0]].get("partition_count", data_size)
    counts = set(counts) if isinstance(counts, list) else {counts}
    if len(counts) != 1 or max(counts) > data_size:
        raise unsupported(paths[0], f"its groups have {sorted(counts)} partitions, on {data_size} data ranks")
    return ranks | {path: files.load_dict(path)["optimizer_state_dict"] for path in paths[1 : max(counts)]}


def read_partitions(grid: Sequence[Partitions], model_rank: int, shapes: Sequence[Shapes]) -> Optimized:
    """`grid` has each tensor rank's files. `shapes` lists the parameters of each flat tensor, in order."""
    path, first = next(iter(grid[model_rank].items()))
    settings, states = _settings(first), _states(first, len(shapes))
    steps = steps_in(states, settings)
    flats = [[_flat_states(*file, len(shapes)) for file in ranks.items()] for ranks in grid]
    held = [list(own) for own in flats[model_rank][0]]
    for (other, saved), own in zip(grid[model_rank].items(), flats[model_rank], strict=True):
        if steps_in(_states(saved, len(shapes)), _settings(saved)) != steps or list(map(list, own)) != held:
            raise mismatch(other, f"it is not from the same step as {path.name}")
    slots: dict[str, Slots] = {name: {} for group in shapes for name in group}
    gaps = first.get("param_alignment_paddings")
    for index, group in enumerate(shapes):
        for slot in held[index]:
            parts = [[own[index][slot] for own in ranks] for ranks in spreads(flats, model_rank)]
            if "fp32_flat_groups" in first:
                tensors = join_shares(path, parts, group)
            else:
                tensors = cut_flat(path, parts[0], group, gaps[index] if gaps else None)
            for name, tensor in tensors.items():
                slots[name][slot] = tensor
    stage = first.get("zero_stage", 1)
    return Optimized(
        slots,
        kind_of(states, settings),
        named_groups(settings, shapes),
        steps or steps_in([{"step": first.get("base_optimizer_state_step")}], []),
        scaler_fields(first),
        stage if isinstance(stage, int) else stage.args[0],
    )


def mapped_names(ranks: Partitions) -> list[list[str]]:
    """The parameters of each group, from the ranks' own lists of what their partitions hold."""
    groups = zip(*(saved["param_slice_mappings"] for saved in ranks.values()), strict=True)
    return [list(dict.fromkeys(name for held in group for name in held)) for group in groups]


def named_groups(settings: Sequence[Mapping[str, Any]], shapes: Sequence[Shapes]) -> list[ParameterGroup]:
    """At stage 3 a group has several flat tensors, its sub-groups."""
    return [
        ParameterGroup(
            tuple(name for index in group["params"] for name in shapes[index]), group_settings(group)
        )
        for group in settings
    ]


def _inner(saved: Mapping[str, Any]) -> Any:
    """The wrapped optimizer's state dict. An elastic checkpoint has a list of states instead."""
    return saved["optimizer_state_dict" if "fp32_flat_groups" in saved else "base_optimizer_state"]


def _settings(saved: Mapping[str, Any]) -> list[dict[str, Any]]:
    inner = _inner(saved)
    if isinstance(inner, list):
        return [{"params": [index]} for index in range(len(inner))]
    return list(inner["param_groups"])


def _states(saved: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    inner = _inner(saved)
    return inner if isinstance(inner, list) else [inner["state"].get(index, {}) for index in range(count)]


def _flat_states(path: Path, saved: Mapping[str, Any], count: int) -> list[Slots]:
    masters = saved.get("fp32_flat_groups", saved.get("single_partition_of_fp32_groups"))
    if masters is None:
        raise unsupported(path, "it has the layout of an early release", "Load it and save it again.")
    if len(masters) != count:
        raise mismatch(path, f"it has {len(masters)} groups, and the model's file lists {count}")
    states = _states(saved, count)
    return [{"master": master, **moments_in(own)} for master, own in zip(masters, states, strict=True)]


def cut_flat(
    path: Path, parts: Sequence[LazyTensor], shapes: Shapes, gaps: Sequence[int] | None = None
) -> dict[str, LazyTensor]:
    """Stages 1 and 2 partition a whole group. `gaps` is the padding after each parameter."""
    flat = concatenate([flatten(part) for part in parts])
    sizes = [prod(shape) + gap for shape, gap in zip(shapes.values(), gaps or [0] * len(shapes), strict=True)]
    if not 0 <= flat.shape[0] - sum(sizes) < _ALIGNMENT * len(parts):
        raise _wrong_size(path, shapes, flat.shape[0], sum(sizes))
    tensors, start = {}, 0
    for (name, shape), size in zip(shapes.items(), sizes, strict=True):
        tensors[name] = stretch(flat, start, tuple(shape))
        start += size
    return tensors


def spreads(grid: Sequence[Sequence[Held]], model_rank: int) -> list[list[Held]]:
    """The ranks that may share a stage 3 parameter, from a `grid` with each model rank's data ranks.

    What `zero.Init` has partitioned and AutoTP has left whole stays spread over all ranks.
    """
    return [list(grid[model_rank]), [held for replica in zip(*grid, strict=True) for held in replica]]


def join_shares(path: Path, choices: Sequence[Sequence[LazyTensor]], shapes: Shapes) -> dict[str, LazyTensor]:
    """Stage 3 pads each parameter, and gives each rank an equal share. `choices` are the `spreads`."""
    for parts in choices:
        shares = [-(-prod(shape) // len(parts)) for shape in shapes.values()]
        if all(prod(part.shape) == sum(shares) for part in parts):
            places = zip(shapes.items(), accumulate(shares, initial=0), shares, strict=False)
            return {name: _from_shares(parts, start, share, shape) for (name, shape), start, share in places}
    found = sum(prod(part.shape) for part in choices[0])
    raise _wrong_size(path, shapes, found, sum(map(prod, shapes.values())))


def _from_shares(parts: Sequence[LazyTensor], start: int, share: int, shape: Sequence[int]) -> LazyTensor:
    """A view for each share of each parameter would take gigabytes at a thousand ranks."""
    size = ITEM_SIZES[parts[0].dtype]

    def locate(first: int, last: int) -> Iterator[Span]:
        while first < last:
            rank, at = divmod(first, share * size)
            count = min(share * size - at, last - first)
            yield from spans(parts[rank], start * size + at, start * size + at + count)
            first += count

    return located(shape, parts[0].dtype, locate)


def _wrong_size(path: Path, shapes: Shapes, found: int, wanted: int) -> CfgxError:
    return not_whole(
        path, f"the group of {next(iter(shapes), 'no parameter')} has {found} elements, not {wanted}"
    )
