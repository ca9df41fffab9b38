"""Reading `torch_dist`: whole tensors, stacked over layers and experts, and the optimizer's forms."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from math import prod
from pathlib import Path

from ... import tensors
from ...errors import mismatch, not_whole, unsupported
from ...state import LazyTensor, Slot
from ...storage import dcp, torch_files
from ...storage.files import read_json
from . import names
from .buckets import Buffer, coalesced_buffers, decode, room_for
from .saved import COMMON_FILE, Saved, Slots, chain_of, has_expert_optimizer
from .shares import Shares, uses_engine

METADATA = "metadata.json"
BACKEND = {"sharded_backend": "torch_dist", "sharded_backend_version": 1}
COMMON_KEY = "common_state/shard_0_1"
_NAMED = re.compile(r"(?:chained_\d+\.)*optimizer\.state\.(\w+)\.(.+)")
_OF_RANK = re.compile(r"(?:chained_(\d+)\.)?optimizer\.distributed\.dp_group_idx_(\d+)\.(.+)")
_BUCKET = re.compile(r"gbuf_idx_(\d+)\.dtype_.+\.bucket_idx_(\d+)\.(\w+)")
_DENSE, _EXPERT = 0, 1
_Buffers = dict[tuple[int, int], list[Buffer]]
"""By the optimizer's place in the chain, and the model-parallel rank."""


def read(folder: Path) -> Saved:
    backend = read_json(folder / METADATA).get("sharded_backend")
    if backend != BACKEND["sharded_backend"]:
        raise unsupported(folder, f"it has the format {backend}", "Have Megatron save it as torch_dist.")
    contents = dcp.load(folder)
    if COMMON_KEY in contents.objects and not (folder / COMMON_FILE).exists():
        common = contents.load_object(COMMON_KEY)[0]
    else:
        common = torch_files.load(folder / COMMON_FILE)
    saved = Saved(folder, "torch_dist", common)
    weights = {key: each for key, each in contents.tensors.items() if _is_of_model(key)}
    for name, tensor in _unstacked(weights):
        if names.is_buffer(name):
            saved.buffers[name] = tensor
        else:
            saved.parameters[name] = {"weight": tensor}
    _read_optimizers(saved, contents)
    with saved.reading_optimizer():
        saved.check_optimizer()
        _read_named_state(saved, contents, weights)
        if buffers := _buffers(saved, contents):
            _read_buffers(saved, buffers)
    return saved


def _is_of_model(key: str) -> bool:
    return not (_NAMED.fullmatch(key) or _OF_RANK.fullmatch(key) or key.endswith("._extra_state"))


def _unstacked(found: dict[str, LazyTensor]) -> Iterator[tuple[str, LazyTensor]]:
    for key, tensor in found.items():
        if key.endswith("_v") and f"{key[:-2]}_w" in found:  # singleton_local_shards keeps gate and up apart
            continue
        if key.endswith("_w") and f"{key[:-2]}_v" in found:
            key, tensor = key[:-2], tensors.concatenate([tensor, found[f"{key[:-2]}_v"]])
        pattern = re.sub(r"^(\w+\.layers)\.(?!\d)", r"\1.{}.", key)
        pattern = re.sub(r"mlp\.experts\.experts\.(?!\d)", "mlp.experts.experts.{}.", pattern)
        pattern = names.own_name(pattern.replace("mlp.experts.experts", names.EXPERTS))
        axes = pattern.count("{}")
        shape = tensor.shape[axes:]
        for count, numbers in enumerate(product(*map(range, tensor.shape[:axes]))):
            yield pattern.format(*numbers), tensors.stretch(tensor, count * prod(shape), shape)


def _read_named_state(saved: Saved, contents: dcp.Contents, weights: dict[str, LazyTensor]) -> None:
    by_slot: dict[Slot, dict[str, LazyTensor]] = defaultdict(dict)
    for full, tensor in contents.tensors.items():
        if not (match := _NAMED.fullmatch(full)):
            continue
        if match[2] not in weights or prod(tensor.shape) != prod(weights[match[2]].shape):
            raise mismatch(saved.folder, f"{full} fits none of the model's tensors")
        by_slot[saved.slot(match[1])][match[2]] = _unflattened(tensor, weights[match[2]].shape)
    for slot, found in by_slot.items():
        for name, tensor in _unstacked(found):
            saved.parameters[name][slot] = tensor


def _unflattened(tensor: LazyTensor, shape: tuple[int, ...]) -> LazyTensor:
    """`fully_sharded_model_space` has the grid of the ranks' parts, and each part flat on a last axis."""
    if len(tensor.shape) != len(shape) + 1:
        return tensors.reshape(tensor, shape)
    grid = tensor.shape[:-1]
    part = [size // count for size, count in zip(shape, grid, strict=True)]
    tiles = [
        (
            [at * size for at, size in zip(cell, part, strict=True)],
            tensors.stretch(tensor, number * prod(part), part),
        )
        for number, cell in enumerate(product(*map(range, grid)))
    ]
    return tensors.assemble(shape, tensor.dtype, tiles)


def _read_optimizers(saved: Saved, contents: dcp.Contents) -> None:
    """The forms without names keep an optimizer's groups and loss scale with each rank."""
    saved.optimizers = chain_of(saved.common.get("optimizer"))
    for key in contents.objects:
        match = _OF_RANK.fullmatch(key.partition("/")[0])
        if match and match[2] == "0" and match[3] in ("optimizer", "grad_scaler"):
            number = int(match[1] or 0)
            saved.optimizers += [{}] * (number + 1 - len(saved.optimizers))
            saved.optimizers[number] = {**saved.optimizers[number], match[3]: contents.load_object(key)[0]}
    for optimizer in saved.optimizers:
        if form := optimizer.get("param_state_sharding_type"):
            saved.format = f"torch_dist {form}"


def _buffers(saved: Saved, contents: dcp.Contents) -> _Buffers:
    buckets: dict[tuple[int, ...], Slots] = defaultdict(dict)
    for key, tensor in contents.tensors.items():
        if match := _OF_RANK.fullmatch(key):
            if not (bucket := _BUCKET.fullmatch(match[3])):
                raise saved.unreadable(f"cfgx does not know the optimizer's tensor {key}")
            if not tensor.dtype.startswith(("float", "bfloat")):
                raise saved.unreadable("its master weights are saved as remainders of the 16-bit weights")
            place = (match[1] or 0, match[2], bucket[1], bucket[2])
            buckets[tuple(map(int, place))][saved.slot(bucket[3])] = tensor
    found: _Buffers = defaultdict(list)
    for (number, rank, _, index), slots in sorted(buckets.items()):
        if index == 0:
            found[number, rank].append(Buffer([]))
        found[number, rank][-1].buckets.append(slots)
    for key in contents.objects:
        match = _OF_RANK.fullmatch(key.partition("/")[0])
        if match and match[3] == "param_state":
            found[int(match[1] or 0), int(match[2])] = coalesced_buffers(saved, contents.load_object(key)[0])
    return found


def _read_buffers(saved: Saved, buffers: _Buffers) -> None:
    shares, tensor, pipeline = Shares(saved), saved.size("tensor"), saved.size("pipeline")
    weights = {name: slots["weight"] for name, slots in saved.parameters.items()}
    if pipeline > 1:
        weights.setdefault(names.HEAD, weights[names.EMBEDDING])  # the last stage has a copy of a tied one

    def take(found: list[Buffer], chunks: list[list[str]], rank: int) -> None:
        chunks = [chunk for chunk in chunks if chunk]
        if len(found) != len(chunks):
            raise saved.unreadable(
                f"a rank has {len(found)} optimizer buffers for {len(chunks)} parts of the model"
            )
        for buffer, chunk in zip(found, chunks, strict=True):
            for name, slots in decode(saved, buffer, [(n, shares.cut(n, weights[n], rank)) for n in chunk]):
                shares.add(name, rank, slots)

    for rank in range(tensor * pipeline):
        if (_DENSE, rank) not in buffers:
            raise not_whole(
                saved.folder / dcp.METADATA, f"it lacks the optimizer of model-parallel rank {rank}"
            )
    sizes = [[buffer.size for buffer in buffers[_DENSE, stage * tensor]] for stage in range(pipeline)]
    parts = _model_parts(
        saved, shares, weights, [size for chunk in zip(*sizes, strict=True) for size in chunk]
    )
    for stage in range(pipeline):
        chunks = parts[stage::pipeline]
        for rank in range(tensor):
            held = [[name for name in chunk if not _is_apart(saved, name)] for chunk in chunks]
            take(buffers[_DENSE, stage * tensor + rank], held, rank)
        if not has_expert_optimizer(saved.args):
            continue
        groups, ranks = saved.size("expert"), saved.expert_tensor_size
        each = saved.args["num_experts"] // groups
        for group, rank in product(range(groups), range(ranks)):
            own = range(group * each, (group + 1) * each)
            held = [[name for name in chunk if names.expert_of(name) in own] for chunk in chunks]
            take(buffers.get((_EXPERT, (stage * groups + group) * ranks + rank), []), held, rank)
    for name, slots in shares.joined().items():
        if name in saved.parameters:
            saved.parameters[name] |= slots


def _is_apart(saved: Saved, name: str) -> bool:
    return has_expert_optimizer(saved.args) and names.expert_of(name) is not None


def _model_parts(
    saved: Saved, shares: Shares, weights: dict[str, LazyTensor], sizes: list[int]
) -> list[list[str]]:
    """Those of each stage, virtual ones too. Many flags place the layers, so the buffers' sizes tell."""
    if unknown := [name for name in weights if not names.is_known(name)]:
        raise saved.unreadable(f"cfgx does not know where the optimizer's buffers hold {unknown[0]}")
    args = saved.args
    hosts = names.norm_hosts(bool(args.get("multi_latent_attention"))) if uses_engine(args) else None
    grouped = uses_engine(args) and bool(args.get("moe_grouped_gemm"))
    first: list[str] = []
    last: list[str] = []
    layers: dict[int, list[str]] = defaultdict(list)
    for name in sorted(weights, key=lambda name: names.position(name, hosts, grouped)):
        layer = names.layer_of(name)
        (layers[layer] if layer is not None else last if layers else first).append(name)

    def room(held: list[str]) -> int:
        return room_for(shares.cut(name, weights[name], 0) for name in held if not _is_apart(saved, name))

    parts, left = [first, *([] for _ in sizes[1:])], list(layers.values())
    for part, size in zip(parts[:-1], sizes, strict=False):
        size -= room(part)
        while size > 0 and left:
            size -= room(left[0])
            part += left.pop(0)
    parts[-1] += [*(name for layer in left for name in layer), *last]
    return parts
