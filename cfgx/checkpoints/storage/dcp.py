"""torch's distributed checkpoint: `.metadata`, and files in which each chunk is a `torch.save` file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from .. import tensors
from ..errors import not_whole, unsupported
from ..pieces import FILE_BYTES, Part, Piece, shards, size_of
from ..spans import FileSpan, located, nbytes, spans
from ..state import LazyTensor
from ..tensors import Tile
from . import pickles, torch_files
from .checksums import note_archive
from .files import reading
from .pickles import Dtype, Record, Size, instance, named

METADATA = ".metadata"
_PACKAGE = "torch.distributed.checkpoint"
_CHUNK_BYTES = 2**26  # a rank loads each chunk that it needs a part of


@dataclass(frozen=True)
class Contents:
    tensors: dict[str, LazyTensor]
    chunks: dict[str, list[Tile]]
    """Each tensor's parts as they were saved, with their offsets."""
    objects: dict[str, FileSpan]
    """Where everything but a tensor is."""
    paths: Mapping[str, Sequence[str | int]]
    """Each key's place in the nested state dict, if that was flattened."""

    def load_object(self, key: str) -> Any:
        return torch_files.load(*self.objects[key])


def load(folder: Path) -> Contents:
    """Refuses a missing or cut file, and a tensor that its chunks do not cover."""
    path = folder / METADATA
    with reading(path), path.open("rb") as file:
        metadata = pickles.load(file).fields
        places = _places(folder, metadata["storage_data"])
        paths = metadata.get("planner_data")
        found = Contents({}, {}, {}, paths if isinstance(paths, dict) else {})
        for key, entry in metadata["state_dict_metadata"].items():
            if entry.name.endswith("BytesStorageMetadata"):
                found.objects[key] = places[key, ()]
                continue
            properties = entry.fields["properties"]
            dtype = str(properties.fields.get("dtype") or properties.state[0])
            boxes = [(tuple(box.fields["offsets"]), box.fields["sizes"]) for box in entry.fields["chunks"]]
            found.chunks[key] = [(at, _chunk(key, places[key, at], sizes, dtype)) for at, sizes in boxes]
            try:
                found.tensors[key] = tensors.assemble(entry.fields["size"], dtype, found.chunks[key])
            except LookupError as error:
                raise not_whole(path, f"{key} is not whole: {error}") from error
    return found


def _places(folder: Path, storage: Mapping[Record, Record]) -> dict[tuple[str, tuple[int, ...]], FileSpan]:
    @cache
    def file_named(name: str) -> tuple[str, int]:
        with reading(folder / name):
            return str(folder / name), (folder / name).stat().st_size

    places = {}
    for index, info in storage.items():
        key, (path, size) = index.fields["fqn"], file_named(info.fields["relative_path"])
        if info.fields.get("transform_descriptors") or path.endswith(".safetensors"):
            raise unsupported(path, f"{key} is compressed, or is not stored by torch.save")
        span = FileSpan(path, info.fields["offset"], info.fields["length"])
        if span.offset + span.nbytes > size:
            raise not_whole(path, f"the file is truncated: it does not hold all of {key}")
        places[key, tuple(index.fields.get("offset") or ())] = span
    return places


def _chunk(key: str, place: FileSpan, shape: Sequence[int], dtype: str) -> LazyTensor:
    """Opened on first use, since a large run has a great many."""

    @cache
    def opened() -> LazyTensor:
        tensor = torch_files.load(*place)
        if not isinstance(tensor, LazyTensor) or (tensor.dtype, nbytes(tensor)) != (dtype, nbytes(chunk)):
            raise not_whole(place.path, f"a chunk of {key} is not what {METADATA} says")
        return tensor

    note_archive(place)
    chunk = located(shape, dtype, lambda first, last: spans(opened(), first, last))
    return chunk


def pieces(
    folder: str,
    entries: Mapping[str, Any],
    paths: Mapping[str, Sequence[str | int]] | None = None,
    limit: int = FILE_BYTES,
    share: bool = False,
) -> list[Piece]:
    """`entries` has flat keys. A value that is no `LazyTensor` is saved as an object.

    With `share`, one object under several keys is stored once.
    """
    keys: dict[object, list[str]] = {}
    for key, value in entries.items():
        keys.setdefault(id(value) if share else key, []).append(key)
    aliases = {same[0]: same for same in keys.values()}
    described: dict[str, Record] = {}
    items: list[tuple[dict[str, Any], list[Part]]] = []
    for key, value in ((key, entries[key]) for key in aliases):
        if isinstance(value, LazyTensor):
            chunks = list(_cut(value, (0,) * len(value.shape), 0))
            described[key] = _tensor_metadata(value, chunks)
            for number, (offsets, chunk) in enumerate(chunks):
                items.append(
                    ({"fqn": key, "index": number, "offset": Size(offsets)}, torch_files.parts(chunk))
                )
        else:
            described[key] = _record("BytesStorageMetadata", None)
            items.append(({"fqn": key, "index": None}, torch_files.parts(value)))
        described |= dict.fromkeys(aliases[key], described[key])
    files: list[Piece] = []
    storage: dict[Record, Record] = {}
    for number, run in enumerate(shards(((item, sum(map(size_of, item[1]))) for item in items), limit)):
        name, at = f"__{number}_0.distcp", 0
        for index, parts in run:
            length = sum(map(size_of, parts))
            place = {"relative_path": name, "offset": at, "length": length}
            info = instance(f"{_PACKAGE}.filesystem._StorageInfo", place)
            storage |= {_record("MetadataIndex", index | {"fqn": key}): info for key in aliases[index["fqn"]]}
            at += length
        files.append(Piece(str(PurePosixPath(folder, name)), [part for _, parts in run for part in parts]))
    metadata = {
        "state_dict_metadata": described,
        "planner_data": paths,
        "storage_data": storage,
        "storage_meta": None,
        "version": "1.0.0",
    }
    return [
        *files,
        Piece(str(PurePosixPath(folder, METADATA)), [pickles.dumps(_record("Metadata", metadata))]),
    ]


def _cut(tensor: LazyTensor, offsets: tuple[int, ...], axis: int) -> Iterator[Tile]:
    if nbytes(tensor) <= _CHUNK_BYTES:
        yield offsets, tensor
        return
    size = tensor.shape[axis]
    step = max(_CHUNK_BYTES * size // nbytes(tensor), 1)
    for start in range(0, size, step):
        part = tensors.narrow(tensor, axis, start, min(step, size - start))
        yield from _cut(part, (*offsets[:axis], start, *offsets[axis + 1 :]), axis + 1)


def _tensor_metadata(tensor: LazyTensor, chunks: list[Tile]) -> Record:
    layout = named("torch.serialization._get_layout")("torch.strided")
    contiguous = named(f"{_PACKAGE}.metadata._MEM_FORMAT_ENCODING")(0)
    properties = _record("TensorProperties", (Dtype(tensor.dtype), layout, False, contiguous, False))
    boxes = [{"offsets": Size(offsets), "sizes": Size(chunk.shape)} for offsets, chunk in chunks]
    described = [_record("ChunkStorageMetadata", box) for box in boxes]
    return _record(
        "TensorStorageMetadata", {"properties": properties, "size": Size(tensor.shape), "chunks": described}
    )


def _record(name: str, state: Any) -> Record:
    return instance(f"{_PACKAGE}.metadata.{name}", state)
