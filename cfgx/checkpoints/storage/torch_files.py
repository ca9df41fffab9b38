"""The files of `torch.save`, as plain data with a `LazyTensor` for each tensor."""

from __future__ import annotations

import io
import os
from collections import OrderedDict
from collections.abc import Iterable
from functools import cache
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import tensors
from ..errors import unsupported
from ..pieces import Part, Piece, write_pieces
from ..spans import ITEM_SIZES, FileSpan, gather, located, nbytes
from ..state import LazyTensor
from . import pickles
from .archives import Archive, archive_parts
from .checksums import Checksum, note_archive, note_tensor
from .files import reading
from .pickles import Dtype, Record, named

if TYPE_CHECKING:
    import torch

_STORAGES = {
    "float32": "torch.FloatStorage",
    "float64": "torch.DoubleStorage",
    "float16": "torch.HalfStorage",
    "bfloat16": "torch.BFloat16Storage",
    "int64": "torch.LongStorage",
    "int32": "torch.IntStorage",
    "int16": "torch.ShortStorage",
    "int8": "torch.CharStorage",
    "uint8": "torch.ByteStorage",
    "bool": "torch.BoolStorage",
    "complex64": "torch.ComplexFloatStorage",
    "complex128": "torch.ComplexDoubleStorage",
}
_UNTYPED = "torch.storage.UntypedStorage"
_DTYPES = {storage: dtype for dtype, storage in _STORAGES.items()}
_OLD_FORMAT = b"\x80\x02\x8a\x0a"  # a pickle of torch's magic number


def load(path: str | Path, offset: int = 0, length: int | None = None) -> Any:
    """A file, or one that lies inside another. Tensors on the same memory load as the same object."""
    with reading(path):
        span = FileSpan(str(path), offset, os.path.getsize(path) - offset if length is None else length)
        if gather([span._replace(nbytes=len(_OLD_FORMAT))]) == _OLD_FORMAT:
            raise unsupported(path, "it has the format of torch before 1.6", "Load it and save it again.")
        archive = Archive(span)
        if any(record.compress_type for record in archive.records.values()):
            raise unsupported(path, "it is compressed", "Load it and save it again.")
        if "byteorder" in archive.records and archive.read("byteorder") != b"little":
            raise unsupported(path, "it was saved on a big-endian machine")
        note_archive(span)
        return _Unpickler(archive, span.path).load()


class _Unpickler(pickles.Unpickler):
    def __init__(self, archive: Archive, path: str) -> None:
        super().__init__(io.BytesIO(archive.read("data.pkl")))
        self._archive, self._path = archive, path
        self._tensors: dict[object, LazyTensor] = {}

    def persistent_load(self, key: Any) -> tuple[str, str | None]:
        return f"data/{key[2]}", _DTYPES.get(key[1].name)

    def find_class(self, module: str, name: str) -> Any:
        match f"{module}.{name}":
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda storage, *view: self._tensor(*storage, *view[:3])
            case "torch._utils._rebuild_tensor_v3":
                return lambda storage, *view: self._tensor(storage[0], str(view[5]), *view[:3])
            case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch._tensor._rebuild_from_type_v2":
                return lambda rebuild, _, arguments, state: rebuild(*arguments)
        return super().find_class(module, name)

    def _tensor(self, record: str, dtype: str, start: int, shape: Any, strides: Any) -> LazyTensor:
        if dtype not in ITEM_SIZES:
            raise unsupported(self._path, "it holds a tensor of an unknown dtype")
        shape, strides = tuple(shape), tuple(strides)
        key = (record, dtype, start, shape, strides)
        if key not in self._tensors:
            self._tensors[key] = _view(
                _storage(self._archive, self._path, record, dtype), start, shape, strides
            )
        return self._tensors[key]


def _storage(archive: Archive, path: str, record: str, dtype: str) -> LazyTensor:
    @cache
    def found() -> Checksum:
        with reading(path):
            return Checksum(archive.find(record), archive.records[record].CRC)

    def locate(first: int, last: int) -> list[FileSpan]:
        note_tensor(found())
        return [FileSpan(path, found().span.offset + first, last - first)]

    count = archive.records[record].file_size // ITEM_SIZES[dtype]
    return located((count,), dtype, locate)


def _view(storage: LazyTensor, start: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> LazyTensor:
    if not prod(shape):
        return tensors.zeros(shape, storage.dtype)
    if all(
        size == 1 or own == plain for size, own, plain in zip(shape, strides, _strides(shape), strict=True)
    ):
        return tensors.stretch(storage, start, shape)
    if len(shape) == 2 and strides == (1, shape[0]):
        return tensors.transpose(tensors.stretch(storage, start, shape[::-1]))

    def reached(low: int, high: int) -> LazyTensor:
        reach = sum(
            (size - 1) * stride for size, stride in zip((high - low, *shape[1:]), strides, strict=True)
        )
        return tensors.stretch(storage, start + low * strides[0], (reach + 1,))

    def read(low: int, high: int) -> torch.Tensor:
        high = min(high, shape[0])
        return tensors.whole(reached(low, high)).as_strided((high - low, *shape[1:]), strides).contiguous()

    reached(0, shape[0])  # refuses a view that leaves its storage
    return LazyTensor(shape, storage.dtype, read)


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def parts(tree: Any, shared: Iterable[LazyTensor] = ()) -> list[Part]:
    """Each tensor gets memory of its own wherever it appears, but for those in `shared`."""
    storages: list[LazyTensor] = []
    numbers: dict[int, int | None] = dict.fromkeys(map(id, shared))

    def stand_in(tensor: LazyTensor) -> Record:
        number = numbers.get(id(tensor))
        if number is None:
            number = len(storages)
            storages.append(tensor)
        if id(tensor) in numbers:
            numbers[id(tensor)] = number
        shape, is_typed = tuple(tensor.shape), tensor.dtype in _STORAGES
        kind, count = (_STORAGES[tensor.dtype], prod(shape)) if is_typed else (_UNTYPED, nbytes(tensor))
        storage = pickles.StorageKey(("storage", named(kind), str(number), "cpu", count))
        view: tuple[Any, ...] = (storage, 0, shape, _strides(shape), False, OrderedDict())
        if is_typed:
            return named("torch._utils._rebuild_tensor_v2")(*view)
        return named("torch._utils._rebuild_tensor_v3")(*view, Dtype(tensor.dtype))

    records: dict[str, Part] = {"data.pkl": pickles.dumps(tree, stand_in), "byteorder": b"little"}
    records |= {f"data/{number}": tensor for number, tensor in enumerate(storages)}
    return archive_parts(records | {"version": b"3\n"})


def piece(path: str, tree: Any, shared: Iterable[LazyTensor] = ()) -> Piece:
    return Piece(path, parts(tree, shared))


def save(path: Path, tree: Any) -> None:
    write_pieces(path.parent, [piece(path.name, tree)])
