"""The fp32 masters that a written job saves beside the Booster's files, each rank its own share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import prod
from pathlib import Path

from ... import tensors
from ...errors import not_whole
from ...matching import Shape
from ...state import LazyTensor
from ...storage import torch_files
from ...storage.files import reading
from .fused import by_role


def load_masters(
    folder: Path, shapes: Mapping[str, Shape], tied: Mapping[str, str], fused: Collection[str]
) -> dict[str, LazyTensor]:
    """Whole, by name. ZeRO's shards of a parameter follow one another in the order of the ranks."""
    shards: dict[str, dict[int, list[LazyTensor]]] = defaultdict(lambda: defaultdict(list))
    parts: dict[str, Shape] = {}
    for path in sorted(folder.glob("masters-*.pt"), key=lambda path: (len(path.name), path.name)):
        saved = torch_files.load(path)
        with reading(path):
            for name, shard in saved["masters"].items():
                if name not in tied:  # a pipeline's last stage has a copy
                    shards[name][saved.get("tensor_rank", 0)].append(tensors.flatten(shard))
                    parts[name] = tuple(saved.get("shapes", shapes)[name])
    masters = {}
    for name, by_rank in shards.items():
        try:
            held = [_joined(by_rank[rank], parts[name]) for rank in sorted(by_rank)]
            masters[name] = _whole(held, shapes[name], name in fused)
        except ValueError as error:
            raise not_whole(folder, f"a masters-RANK.pt is missing, with a part of {name}") from error
    return masters


def _joined(shards: Sequence[LazyTensor], shape: Shape) -> LazyTensor:
    """Where each rank has all of it, the first rank's."""
    is_whole = shards[0].shape[0] >= prod(shape)
    return tensors.stretch(shards[0] if is_whole else tensors.concatenate(shards), 0, shape)


def _whole(parts: Sequence[LazyTensor], shape: Shape, is_fused: bool) -> LazyTensor:
    split = (axis for axis, size in enumerate(shape) if parts[0].shape[axis] < size)
    axis = next(split, None)
    whole = parts[0] if axis is None else tensors.concatenate(parts, axis)
    if whole.shape[1:] != shape[1:]:
        raise ValueError(f"the parts make {whole.shape}")
    if is_fused and axis is not None:
        return by_role(whole, len(parts))
    return tensors.narrow(whole, 0, 0, shape[0]) if shape else whole
