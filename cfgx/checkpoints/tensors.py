"""Views of tensors that are still on the disk. A view reads little more than the part that is asked for.

Only `cast`, `transpose` and `whole` need torch, and the first two only once they are read. A small fp32
matrix is transposed without it, so that the smoke run can read its checkpoints in cfgx's own interpreter.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod
from typing import TYPE_CHECKING, Any

from .spans import (
    BLOCK_BYTES,
    ITEM_SIZES,
    Span,
    from_torch,
    located,
    nbytes,
    read_bytes,
    spans,
    to_torch,
)
from .state import LazyTensor

if TYPE_CHECKING:
    import torch

# From this many bytes on, a stretch is worth a read of its own.
_WORTH_A_READ = 2**16
_BAND_BYTES, _MOST_BANDS = 2**23, 16
_STRUCT_CODES = {
    "bool": "?",
    "uint8": "B",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}

Tile = tuple[Sequence[int], LazyTensor]
"""A part of a tensor, after its offset on each axis."""


def from_bytes(data: bytes, shape: Sequence[int], dtype: str) -> LazyTensor:
    return located(shape, dtype, lambda first, last: [memoryview(data)[first:last]])


def constant(value: float | Sequence[float], dtype: str = "float32") -> LazyTensor:
    """A scalar, or a vector."""
    numbers, shape = (value, (len(value),)) if isinstance(value, Sequence) else ([value], ())
    return from_bytes(struct.pack(f"<{len(numbers)}{_STRUCT_CODES[dtype]}", *numbers), shape, dtype)


def zeros(shape: Sequence[int], dtype: str) -> LazyTensor:
    return located(shape, dtype, lambda first, last: [memoryview(bytes(last - first))])


def values(tensor: LazyTensor) -> list[Any]:
    """The elements of a small tensor, as Python's numbers."""
    data, dtype = read_bytes(tensor, 0, nbytes(tensor)), tensor.dtype
    if dtype == "bfloat16":  # the upper half of a float32
        wide = bytearray(2 * len(data))
        wide[2::4], wide[3::4] = data[::2], data[1::2]
        data, dtype = wide, "float32"
    return list(struct.unpack(f"<{prod(tensor.shape)}{_STRUCT_CODES[dtype]}", data))


def item(value: Any) -> Any:
    """The number in a tensor of one element. Anything but a tensor is given back as it is."""
    return values(value)[0] if isinstance(value, LazyTensor) else value


def whole(tensor: LazyTensor) -> torch.Tensor:
    return tensor.read(0, tensor.shape[0] if tensor.shape else 1)


def same_bits(one: LazyTensor, other: LazyTensor) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    ends = pairwise([*range(0, nbytes(one), BLOCK_BYTES), nbytes(one)])
    return one is other or all(read_bytes(one, *block) == read_bytes(other, *block) for block in ends)


def stretch(tensor: LazyTensor, start: int, shape: Sequence[int]) -> LazyTensor:
    """The elements of the flattened tensor from `start` on, in this shape."""
    if start < 0 or start + prod(shape) > prod(tensor.shape):
        raise ValueError(f"a tensor of shape {tensor.shape} has no {tuple(shape)} at element {start}")
    skipped = start * ITEM_SIZES[tensor.dtype]
    return located(shape, tensor.dtype, lambda first, last: spans(tensor, skipped + first, skipped + last))


def reshape(tensor: LazyTensor, shape: Sequence[int]) -> LazyTensor:
    if prod(shape) != prod(tensor.shape):
        raise ValueError(f"shape {tensor.shape} cannot become {tuple(shape)}")
    return stretch(tensor, 0, shape)


def flatten(tensor: LazyTensor) -> LazyTensor:
    return reshape(tensor, (prod(tensor.shape),))


def narrow(tensor: LazyTensor, axis: int, start: int, length: int) -> LazyTensor:
    """As `torch.narrow`."""
    if not 0 <= start <= start + length <= tensor.shape[axis]:
        raise ValueError(f"shape {tensor.shape} has no {start}:{start + length} on axis {axis}")
    if length == tensor.shape[axis]:
        return tensor
    shape, inner = _with(tensor.shape, axis, length), prod(tensor.shape[axis + 1 :])
    if prod(shape[:axis]) == 1:
        return stretch(tensor, start * inner, shape)
    unit = inner * ITEM_SIZES[tensor.dtype]
    line, kept, skipped = tensor.shape[axis] * unit, length * unit, start * unit

    def locate(first: int, last: int) -> Iterator[Span]:
        lines = range(first // kept, -(-last // kept))
        if line >= _WORTH_A_READ:
            for number in lines:
                low, high = max(first - number * kept, 0), min(last - number * kept, kept)
                yield from spans(tensor, number * line + skipped + low, number * line + skipped + high)
            return
        stretches: list[bytes] = []
        for number in lines[:: BLOCK_BYTES // line]:
            end = min(number + BLOCK_BYTES // line, lines.stop)
            block = read_bytes(tensor, number * line, end * line)
            stretches += _of_each_line(block, skipped, kept, line)
        yield memoryview(b"".join(stretches))[first - lines.start * kept : last - lines.start * kept]

    return located(shape, tensor.dtype, locate)


def select(tensor: LazyTensor, index: int, axis: int = 0) -> LazyTensor:
    """One entry of a stacked axis, without that axis."""
    return reshape(narrow(tensor, axis, index, 1), tensor.shape[:axis] + tensor.shape[axis + 1 :])


def concatenate(parts: Sequence[LazyTensor], axis: int = 0) -> LazyTensor:
    """As `torch.cat`, of parts of one dtype."""
    if len({(_with(part.shape, axis, 0), part.dtype) for part in parts}) != 1:
        raise ValueError(f"cannot join {[(part.shape, part.dtype) for part in parts]} on axis {axis}")
    shape = _with(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    # Each line, which is one index of the axes before `axis`, has a stretch of each part.
    widths = [prod(part.shape[axis:]) * ITEM_SIZES[part.dtype] for part in parts]
    starts = [0, *accumulate(widths)]
    line = starts[-1]

    def one_by_one(first: int, last: int) -> Iterator[Span]:
        while first < last:
            number, at = divmod(first, line)
            index = bisect_right(starts, at) - 1
            count = min(starts[index + 1] - at, last - first)
            own = number * widths[index] + at - starts[index]
            yield from spans(parts[index], own, own + count)
            first += count

    def interleaved(first: int, last: int) -> Iterator[Span]:
        low, high = first // line, -(-last // line)
        stretches = [b""] * ((high - low) * len(parts))
        for index, (part, width) in enumerate(zip(parts, widths, strict=True)):
            block = read_bytes(part, low * width, high * width)
            stretches[index :: len(parts)] = _of_each_line(block, 0, width, width)
        yield memoryview(b"".join(stretches))[first - low * line : last - low * line]

    is_coarse = prod(shape[:axis]) == 1 or line >= _WORTH_A_READ * len(parts)
    return located(shape, parts[0].dtype, one_by_one if is_coarse else interleaved)


def _of_each_line(block: bytearray, start: int, count: int, line: int) -> list[bytes]:
    """Several times as fast as slicing."""
    return [found for (found,) in struct.iter_unpack(f"{start}x{count}s{line - start - count}x", block)]


def stack(parts: Sequence[LazyTensor]) -> LazyTensor:
    """On a new first axis."""
    return concatenate([reshape(part, (1, *part.shape)) for part in parts])


def pick(tensor: LazyTensor, indices: Iterable[int], axis: int = 0) -> LazyTensor:
    """These rows in this order, as `torch.index_select`."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and sum(runs[-1]) == index:
            runs[-1][1] += 1
        else:
            runs.append([index, 1])
    return concatenate([narrow(tensor, axis, start, length) for start, length in runs or [[0, 0]]], axis)


def pad_rows(tensor: LazyTensor, rows: int) -> LazyTensor:
    """With zeros, up to `rows` in all."""
    return concatenate([tensor, zeros((rows - tensor.shape[0], *tensor.shape[1:]), tensor.dtype)])


def assemble(shape: Sequence[int], dtype: str, tiles: Iterable[Tile]) -> LazyTensor:
    """The tensor that these tiles cover. Of two that overlap the first counts. A gap is a LookupError."""
    if not prod(shape):
        return zeros(shape, dtype)
    return _assemble(tuple(shape), [tile for tile in tiles if prod(tile[1].shape)], ())


def _assemble(shape: tuple[int, ...], tiles: list[Tile], corner: tuple[int, ...]) -> LazyTensor:
    axis = len(corner)
    if not tiles:
        raise LookupError(f"no part holds the elements at {list(corner)}")
    if axis == len(shape):
        return tiles[0][1]
    ends = {end for offsets, part in tiles for end in (offsets[axis], offsets[axis] + part.shape[axis])}
    cuts = sorted({0, shape[axis], *(end for end in ends if end < shape[axis])})
    slabs: dict[int, list[Tile]] = defaultdict(list)
    for offsets, part in tiles:
        start = offsets[axis]
        for low, high in pairwise(
            cuts[bisect_right(cuts, start) - 1 : bisect_right(cuts, start + part.shape[axis])]
        ):
            slabs[low].append((offsets, narrow(part, axis, low - start, high - low)))
    return concatenate([_assemble(shape, slabs[low], (*corner, low)) for low in cuts[:-1]], axis)


@dataclass(frozen=True, slots=True)
class _Cast:
    tensor: LazyTensor
    dtype: str

    def __call__(self, first: int, last: int) -> Iterator[Span]:
        import torch

        old, new = ITEM_SIZES[self.tensor.dtype], ITEM_SIZES[self.dtype]
        low, high = first // new, -(-last // new)
        block = to_torch(read_bytes(self.tensor, low * old, high * old), self.tensor.dtype)
        yield from_torch(block.to(getattr(torch, self.dtype)))[first - low * new : last - low * new]


def cast(tensor: LazyTensor, dtype: str) -> LazyTensor:
    return tensor if tensor.dtype == dtype else located(tensor.shape, dtype, _Cast(tensor, dtype))


def is_made_from(tensor: LazyTensor, origin: LazyTensor) -> bool:
    """Whether it is `origin` itself, or a `cast` of it."""
    locate = getattr(tensor.read, "locate", None)
    return tensor is origin or (isinstance(locate, _Cast) and locate.tensor is origin)


def transpose(tensor: LazyTensor) -> LazyTensor:
    """Of a matrix."""
    rows, columns = tensor.shape
    line = rows * ITEM_SIZES[tensor.dtype]
    width = max(_BAND_BYTES // max(line, 1), -(-columns // _MOST_BANDS), 1)

    def locate(first: int, last: int) -> Iterator[Span]:
        for start in range(first // (width * line) * width, -(-last // line), width):
            band = _transposed_band(tensor, start, min(width, columns - start))
            yield band[max(first - start * line, 0) : last - start * line]

    return located((columns, rows), tensor.dtype, locate)


@lru_cache(maxsize=12)
def _transposed_band(tensor: LazyTensor, start: int, width: int) -> memoryview:
    """Kept, since any column costs a pass over the matrix. Four threads may each be in q, k and v at once."""
    band = narrow(tensor, 1, start, width)
    if band.dtype == "float32" and 0 < nbytes(tensor) <= _WORTH_A_READ:  # not worth importing torch
        rows = memoryview(read_bytes(band, 0, nbytes(band))).cast("I")
        return memoryview(b"".join(rows[column::width].tobytes() for column in range(width)))
    return from_torch(whole(band).T)


def _with(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
