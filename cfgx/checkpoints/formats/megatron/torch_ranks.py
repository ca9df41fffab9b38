"""Reading the `torch` format: a file for each model-parallel rank, with its parts under its own numbers."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from ...errors import mismatch, not_whole, unsupported
from ...state import LazyTensor
from ...storage import torch_files
from . import names
from .buckets import coalesced_buffers, decode
from .groups import group_of
from .saved import Saved, Slots, chain_of, has_expert_optimizer, inner_of
from .shares import Shares, is_master_of

RANK_FOLDERS = "mp_rank_[0-9][0-9]*/"
_MODEL, _OPTIMIZER = "model_optim_rng.pt", "distrib_optim.pt"
_Weights = list[tuple[str, LazyTensor]]
"""A rank's parts of parameters, in the model's order."""


def read(folder: Path) -> Saved:
    first = torch_files.load(min(folder.glob(RANK_FOLDERS)) / _MODEL)
    saved = Saved(folder, "torch", first)
    _refuse_other_layouts(saved)
    pipeline = saved.size("pipeline")
    ranks = list(product(range(pipeline), range(saved.size("expert")), range(saved.size("tensor"))))
    trees = {rank: torch_files.load(_folder_of(saved, *rank) / _MODEL) for rank in ranks}
    counts = [[_count_layers(chunk) for chunk in _chunks(trees[stage, 0, 0])] for stage in range(pipeline)]
    in_order = [count for chunk in zip(*counts, strict=True) for count in chunk]
    shares, held = Shares(saved), []
    for (stage, group, rank), tree in trees.items():
        place = _folder_of(saved, stage, group, rank)
        if tree.get("iteration") != first.get("iteration"):
            raise mismatch(
                place / _MODEL, f"it is from step {tree.get('iteration')}, but the first rank's file is not"
            )
        chunks = [
            _weights(saved, chunk, sum(in_order[: number * pipeline + stage]), group)
            for number, chunk in enumerate(_chunks(tree))
        ]
        for name, weight in (each for chunk in chunks for each in chunk):
            shares.add(name, rank, {"weight": weight})
        held.append((rank, place, tree, chunks))
    saved.parameters, saved.optimizers = shares.joined(), chain_of(first.get("optimizer"))
    with saved.reading_optimizer():
        saved.check_optimizer()
        for rank, place, tree, chunks in held:
            for name, slots in _optimizer_state(saved, place, tree, chunks):
                shares.add(name, rank, slots)
        saved.parameters = shares.joined()
    if not saved.args.get("untie_embeddings_and_output_weights"):
        saved.parameters.pop(names.HEAD, None)  # the last stage's copy
    return saved


def _refuse_other_layouts(saved: Saved) -> None:
    if not saved.args or not (chunks := _chunks(saved.common)):
        raise unsupported(saved.folder, "it lacks the model or the arguments that Megatron saves")
    if "language_model" in chunks[0]:
        hint = "Convert it to a Megatron Core model with Megatron's tools/checkpoint/convert.py."
        raise unsupported(saved.folder, "it holds one of Megatron's legacy models", hint)
    if saved.args.get("num_experts") and saved.expert_tensor_size != saved.size("tensor"):
        raise saved.unreadable("in the torch format, cfgx cannot join experts of another tensor size")


def _folder_of(saved: Saved, stage: int, group: int, rank: int) -> Path:
    name = f"mp_rank_{rank:02}"
    for number, kind in ((stage, "pipeline"), (group, "expert")):
        name += f"_{number:03}" if saved.size(kind) > 1 else ""
    return saved.folder / name


def _chunks(tree: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The state dict of each virtual stage."""
    return [value for key, value in tree.items() if re.fullmatch(r"model\d*", key)]


def _count_layers(chunk: Mapping[str, Any]) -> int:
    return len({names.layer_of(name) for name in chunk} - {None})


def _weights(saved: Saved, chunk: Mapping[str, Any], first_layer: int, group: int) -> _Weights:
    """Under the whole model's numbers. Buffers go to `saved`."""
    first_expert = group * (saved.args.get("num_experts") or 0) // saved.size("expert")
    found = []
    for key, tensor in chunk.items():
        if not isinstance(tensor, LazyTensor) or key.endswith("_extra_state") or 0 in tensor.shape:
            continue
        name = names.own_name(key)
        if (expert := names.expert_of(name)) is not None:
            name = name.replace(f"{names.EXPERTS}.{expert}.", f"{names.EXPERTS}.{first_expert + expert}.")
        if match := names.LAYER.fullmatch(name):
            name = f"{match[1]}.{first_layer + int(match[2])}.{match[3]}"
        if names.is_buffer(name):
            saved.buffers.setdefault(name, tensor)
        else:
            found.append((name, tensor))
    return found


def _optimizer_state(
    saved: Saved, place: Path, tree: Mapping[str, Any], chunks: list[_Weights]
) -> Iterator[tuple[str, Slots]]:
    optimizers = chain_of(tree.get("optimizer"))
    if not optimizers:
        if saved.common.get("optimizer"):
            raise not_whole(place / _MODEL, "it lacks the optimizer that the first rank saved")
        return
    held = _held_by_each(saved, chunks)
    if len(held) != len(optimizers):
        raise saved.unreadable(f"a rank has {len(optimizers)} optimizers, and cfgx expects {len(held)}")
    if "state" in inner_of(optimizers[0]):
        for optimizer, own in zip(optimizers, held, strict=True):
            yield from _numbered_state(saved, optimizer, [each for chunk in own for each in chunk])
        return
    states = chain_of(torch_files.load(place / _OPTIMIZER))
    for state, own in zip(states, held, strict=True):
        if state is None:  # another rank of its data-parallel group wrote it
            continue
        buffers = coalesced_buffers(saved, state)
        if len(buffers) != len(own):
            raise saved.unreadable(
                f"a rank has {len(buffers)} optimizer buffers for {len(own)} parts of the model"
            )
        for buffer, weights in zip(buffers, own, strict=True):
            yield from decode(saved, buffer, weights)


def _held_by_each(saved: Saved, chunks: list[_Weights]) -> list[list[_Weights]]:
    """The virtual stages' parameters that each optimizer of the chain has."""
    is_apart = has_expert_optimizer(saved.args)
    experts = [[each for each in chunk if is_apart and names.EXPERTS in each[0]] for chunk in chunks]
    dense = [[each for each in chunk if not (is_apart and names.EXPERTS in each[0])] for chunk in chunks]
    held = [dense[:1], dense[1:]] if saved.args.get("overlap_param_gather_with_optimizer_step") else [dense]
    return [*held, [chunk for chunk in experts if chunk]] if is_apart else held


def _numbered_state(
    saved: Saved, optimizer: Mapping[str, Any], weights: _Weights
) -> Iterator[tuple[str, Slots]]:
    """torch numbers the parameters through the groups."""
    inner, masters = inner_of(optimizer), optimizer.get("fp32_from_fp16_params")
    groups = inner["param_groups"]
    members: list[_Weights] = [[] for _ in groups]
    for name, weight in weights:
        members[group_of(name, len(weight.shape), groups, saved.args)].append((name, weight))
    for index, (group, held) in enumerate(zip(groups, members, strict=True)):
        if len(group["params"]) != len(held):
            raise saved.unreadable("its optimizer's groups are not those that Megatron's own rules give")
        own_masters = iter(masters[index] if masters else ())
        for number, (name, weight) in zip(group["params"], held, strict=True):
            state = inner["state"].get(number, {})
            slots = {
                saved.slot(key): each for key, each in state.items() if key != "step" and each is not None
            }
            if weight.dtype != "float32" and (master := next(own_masters, None)):
                slots["master"] = master
            if any(each.shape != weight.shape for each in slots.values()) or not is_master_of(
                slots.get("master", weight), weight
            ):
                raise mismatch(saved.folder, f"the optimizer's state number {number} is not that of {name}")
            yield name, slots
