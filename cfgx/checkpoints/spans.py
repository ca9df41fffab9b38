"""A tensor as the stretches of files that hold its bytes, in row-major order.

Most conversions only move bytes, so they need neither torch nor a copy in memory.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from .errors import not_whole
from .state import LazyTensor

if TYPE_CHECKING:
    import torch

ITEM_SIZES = {
    **dict.fromkeys(("bool", "uint8", "int8", "float8_e4m3fn", "float8_e5m2"), 1),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float32", "int32", "uint32"), 4),
    **dict.fromkeys(("float64", "int64", "uint64", "complex64"), 8),
    "complex128": 16,
}
BLOCK_BYTES = 2**20
"""How much of a tensor is asked for at once. It stays in the processor's cache."""


class FileSpan(NamedTuple):
    path: str
    offset: int
    nbytes: int


Span = FileSpan | memoryview
Locate = Callable[[int, int], Iterable[Span]]
"""Gives the spans from one byte of a tensor up to another. The range is never empty."""


@dataclass(frozen=True, slots=True)
class _Located:
    """A `LazyTensor.read` that can also say where the bytes are."""

    shape: tuple[int, ...]
    dtype: str
    locate: Locate

    def __call__(self, start: int, stop: int) -> torch.Tensor:
        stop = min(stop, self.shape[0] if self.shape else 1)
        row = prod(self.shape[1:]) * ITEM_SIZES[self.dtype]
        data = gather(self.locate(start * row, stop * row) if stop * row > start * row else ())
        return to_torch(data, self.dtype).reshape((stop - start, *self.shape[1:]) if self.shape else ())


def located(shape: Sequence[int], dtype: str, locate: Locate) -> LazyTensor:
    return LazyTensor(tuple(shape), dtype, _Located(tuple(shape), dtype, locate))


def in_file(path: str | os.PathLike[str], offset: int, shape: Sequence[int], dtype: str) -> LazyTensor:
    name = os.fspath(path)
    return located(shape, dtype, lambda first, last: [FileSpan(name, offset + first, last - first)])


def nbytes(tensor: LazyTensor) -> int:
    return prod(tensor.shape) * ITEM_SIZES[tensor.dtype]


def spans(tensor: LazyTensor, first: int, last: int) -> Iterable[Span]:
    if first >= last:
        return ()
    if isinstance(tensor.read, _Located):
        return tensor.read.locate(first, last)
    row = prod(tensor.shape[1:]) * ITEM_SIZES[tensor.dtype]
    start = first // row
    rows = from_torch(tensor.read(start, -(-last // row)))
    return [rows[first - start * row : last - start * row]]


def read_bytes(tensor: LazyTensor, first: int, last: int) -> bytearray:
    return gather(spans(tensor, first, last))


def gather(found: Iterable[Span]) -> bytearray:
    """By reading, since a mapped file would count as this process's memory."""
    found = list(found)
    data = bytearray(sum(span.nbytes for span in found))
    in_files: dict[str, list[tuple[int, memoryview]]] = defaultdict(list)
    rest = memoryview(data)
    for span in found:
        part, rest = rest[: span.nbytes], rest[span.nbytes :]
        if isinstance(span, FileSpan):
            in_files[span.path].append((span.offset, part))
        else:
            part[:] = span
    for path, buffers in in_files.items():
        _read_into(buffers, path)
    return data


def _read_into(buffers: Iterable[tuple[int, memoryview]], path: str) -> None:
    try:
        with open(path, "rb", buffering=0) as file:
            for offset, buffer in buffers:
                while buffer:
                    count = os.preadv(file.fileno(), [buffer], offset)
                    if not count:
                        raise not_whole(path, "the file is truncated")
                    offset, buffer = offset + count, buffer[count:]
    except OSError as error:
        raise not_whole(path, f"cannot read the file: {error.strerror}") from error


def to_torch(data: bytearray, dtype: str) -> torch.Tensor:
    """A flat tensor on the same memory."""
    import torch

    kind = getattr(torch, dtype)
    return torch.frombuffer(data, dtype=kind) if data else torch.empty(0, dtype=kind)


def from_torch(tensor: torch.Tensor) -> memoryview:
    import torch

    flat = tensor.detach().contiguous().as_strided((tensor.numel(),), (1,))  # one element may have any stride
    return memoryview(flat.view(torch.uint8).numpy())
