"""ZeRO's optimizer files, in which each data rank has a flat partition of each group."""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError

from ...errors import mismatch, not_whole, unsupported
from ...positions import group_settings
from ...state import LazyTensor, ParameterGroup
from ...tensors import concatenate, flatten, stretch
from . import files
from .optimizers import Optimized, Slots, kind_of, moments_in, steps_in
from .scaler import scaler_fields

Shapes = Mapping[str, Sequence[int]]
_ALIGNMENT = 64  # a group is padded by fewer elements than this for each rank


def load_partitions(folder: Path, model_rank: int, data_size: int) -> dict[Path, dict[str, Any]]:
    """The optimizer state of each data rank."""
    found = files.matching(folder, files.OPTIMIZER_FILE)
    prefix = found[0][1] if found else ""
    paths = [folder / files.optimizer_file(prefix, model_rank, rank) for rank in range(data_size)]
    ranks = {paths[0]: files.load_dict(paths[0])["optimizer_state_dict"]}
    counts = ranks[paths[0]].get("partition_count", data_size)
    counts = set(counts) if isinstance(counts, list) else {counts}
    if len(counts) != 1 or max(counts) > data_size:
        raise unsupported(paths[0], f"its groups have {sorted(counts)} partitions, on {data_size} data ranks")
    return ranks | {path: files.load_dict(path)["optimizer_state_dict"] for path in paths[1 : max(counts)]}


def read_partitions(ranks: Mapping[Path, dict[str, Any]], shapes: Sequence[Shapes]) -> Optimized:
    """`shapes` lists the parameters of each flat tensor, in its order."""
    path, first = next(iter(ranks.items()))
    is_stage_3 = "fp32_flat_groups" in first
    flats = [_flat_states(own_path, saved, len(shapes)) for own_path, saved in ranks.items()]
    settings = _settings(first)
    steps = [steps_in(_states(saved, len(shapes)), _settings(saved)) for saved in ranks.values()]
    for own_path, own_steps, own_flats in zip(ranks, steps, flats, strict=True):
        if own_steps != steps[0] or [set(each) for each in own_flats] != [set(each) for each in flats[0]]:
            raise mismatch(own_path, f"it is not of the same step as {path.name}")
    slots: dict[str, Slots] = {name: {} for group in shapes for name in group}
    gaps = first.get("param_alignment_paddings")
    for index, group in enumerate(shapes):
        for slot in flats[0][index]:
            parts = [own[index][slot] for own in flats]
            tensors = (
                join_shares(path, parts, group)
                if is_stage_3
                else cut_flat(path, parts, group, gaps[index] if gaps else None)
            )
            for name, tensor in tensors.items():
                slots[name][slot] = tensor
    stage = first.get("zero_stage", 1)
    return Optimized(
        slots,
        kind_of(_states(first, len(shapes)), settings),
        named_groups(settings, shapes),
        steps[0] or steps_in([{"step": first.get("base_optimizer_state_step")}], []),
        scaler_fields(first),
        stage if isinstance(stage, int) else stage.args[0],
    )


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


def join_shares(path: Path, parts: Sequence[LazyTensor], shapes: Shapes) -> dict[str, LazyTensor]:
    """Stage 3 pads each parameter, and gives each rank an equal share of it."""
    shares = {name: -(-prod(shape) // len(parts)) for name, shape in shapes.items()}
    for part in parts:
        if prod(part.shape) != sum(shares.values()):
            raise _wrong_size(path, shapes, prod(part.shape), sum(shares.values()))
    tensors, start = {}, 0
    for name, share in shares.items():
        padded = concatenate([stretch(part, start, (share,)) for part in parts])
        tensors[name] = stretch(padded, 0, tuple(shapes[name]))
        start += share
    return tensors


def _wrong_size(path: Path, shapes: Shapes, found: int, wanted: int) -> CfgxError:
    return not_whole(
        path, f"the group of {next(iter(shapes), 'no parameter')} has {found} elements, not {wanted}"
    )
