"""Joins the shares of tensor ranks, by what AutoTP records of how it cut each parameter."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from ...errors import mismatch, unsupported
from ...state import LazyTensor
from ...tensors import Tile, assemble, concatenate, narrow, reshape

_MAP_VERSION = 1


class Cuts:
    """From a checkpoint's `universal_checkpoint_info`, whose patterns are escaped names."""

    def __init__(self, path: Path, info: Mapping[str, Any] | None) -> None:
        if not info or "tp_replicated_parameter_patterns" not in info or "padded_vocab_size" in info:
            message = "its layers split themselves over the tensor ranks, in a way that cfgx does not know"
            raise unsupported(path, message, "Convert it with DeepSpeed's ds_to_universal first.")
        self._path, self._info = path, info
        maps = info.get("affine_map", {})
        if maps.get("version", _MAP_VERSION) > _MAP_VERSION:
            raise unsupported(path, f"its map of the shards has version {maps['version']}", "Upgrade cfgx.")
        self._maps = maps.get("params", {})
        fused = (
            pattern for each in info.get("parameter_with_sub_params", ()) for pattern in each["patterns"]
        )
        self._undescribed = {*fused, *info.get("autotp_unsupported_parameter_patterns", ())}

    def join(self, name: str, shares: Sequence[LazyTensor]) -> LazyTensor:
        pattern = f"^{re.escape(name)}$"
        # At stage 3, a parameter that was left whole is recorded with the shape of its empty stand-in.
        if pattern in self._maps and prod(self._maps[pattern]["logical_shape"]):
            return self._by_map(name, self._maps[pattern], shares)
        if pattern in self._undescribed:
            raise unsupported(self._path, f"it does not record how AutoTP split {name}")
        if pattern in self._info["tp_replicated_parameter_patterns"]:
            return shares[0]
        return concatenate(shares, int(pattern in self._info["parameter_with_row_parallelism_patterns"]))

    def _by_map(self, name: str, described: Mapping[str, Any], shares: Sequence[LazyTensor]) -> LazyTensor:
        shape, tiles = tuple(described["logical_shape"]), list[Tile]()
        for rank, own in described["ranks"].items():
            share, share_shape = shares[int(rank)], tuple(own["shard_shape"])
            if prod(share.shape) != prod(share_shape):
                raise mismatch(
                    self._path, f"tensor rank {rank} has {share.shape} of {name}, not {share_shape}"
                )
            for piece in own["pieces"]:
                if piece.get("scale", 1) != 1:
                    raise unsupported(self._path, f"AutoTP has scaled {name} by the number of ranks")
                if prod(piece["shape"]):
                    tile = reshape(share, share_shape)
                    for axis, start in enumerate(self._corner(name, share_shape, piece, "dest")):
                        tile = narrow(tile, axis, start, piece["shape"][axis])
                    tiles.append((self._corner(name, shape, piece, "source"), tile))
        return assemble(shape, shares[0].dtype, tiles)

    def _corner(self, name: str, shape: tuple[int, ...], piece: Mapping[str, Any], side: str) -> list[int]:
        offset, strides = piece[side]
        if list(strides) != [prod(shape[axis + 1 :]) for axis in range(len(shape))]:
            raise unsupported(self._path, f"AutoTP's shards of {name} are not blocks of it")
        return [offset // stride % size for stride, size in zip(strides, shape, strict=True)]
