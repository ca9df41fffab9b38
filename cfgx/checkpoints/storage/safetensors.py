"""A safetensors file: the length of a JSON header, the header, and the tensors' bytes."""

import json
from collections.abc import Mapping
from pathlib import Path

from ..errors import not_whole, unsupported
from ..pieces import Piece
from ..spans import ITEM_SIZES, in_file, nbytes
from ..state import LazyTensor
from .files import reading

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "C64": "complex64",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "BOOL": "bool",
    "U64": "uint64",
    "U32": "uint32",
    "U16": "uint16",
    "U8": "uint8",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_LONGEST_HEADER = 100_000_000  # the format's own limit


def load(path: Path) -> dict[str, LazyTensor]:
    """In the header's order, which need not be the model's."""
    found = {}
    with reading(path), path.open("rb") as file:
        length, size = int.from_bytes(file.read(8), "little"), path.stat().st_size
        header = json.loads(file.read(min(length, _LONGEST_HEADER)))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in _DTYPES:
                raise unsupported(path, f"{name} has the unknown dtype {entry['dtype']}")
            first, last = entry["data_offsets"]
            found[name] = in_file(path, 8 + length + first, entry["shape"], _DTYPES[entry["dtype"]])
            if last - first != nbytes(found[name]) or first < 0 or 8 + length + last > size:
                raise not_whole(path, f"the file is truncated: it does not hold all of {name}")
    return found


def piece(path: str, tensors: Mapping[str, LazyTensor]) -> Piece:
    # The widest dtypes come first, so that each tensor is aligned.
    stored = sorted(tensors, key=lambda name: -ITEM_SIZES[tensors[name].dtype])
    header: dict[str, object] = {"__metadata__": {"format": "pt"}, **dict.fromkeys(tensors)}
    at = 0
    for name in stored:
        tensor = tensors[name]
        offsets = [at, at + nbytes(tensor)]
        header[name] = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
        at = offsets[1]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return Piece(path, [len(text).to_bytes(8, "little") + text, *(tensors[name] for name in stored)])
