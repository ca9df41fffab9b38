"""Named tensors in one file, or in shards with an index, as Transformers and ColossalAI save them."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from ..errors import not_whole, unsupported
from ..pieces import FILE_BYTES, Piece, json_piece, shards
from ..spans import nbytes
from ..state import LazyTensor
from . import safetensors, torch_files
from .files import read_json, reading

_INDEX = ".index.json"
_NAMES = ("model.safetensors", "pytorch_model.bin")


def find(folder: Path, names: tuple[str, ...] = _NAMES) -> Path | None:
    """The file or the index of the first of these names that is there."""
    paths = (folder / f"{name}{end}" for name in names for end in ("", _INDEX))
    return next((path for path in paths if path.is_file()), None)


def load(path: Path) -> dict[str, LazyTensor]:
    """From a file or an index. In a torch file, a tied weight is the same object under both names."""
    if not path.name.endswith(_INDEX):
        return _load_file(path)
    with reading(path):
        homes = {name: path.parent / file for name, file in read_json(path)["weight_map"].items()}
    files = {file: _load_file(file) for file in dict.fromkeys(homes.values())}
    for name, file in homes.items():
        if name not in files[file]:
            raise not_whole(file, f"it lacks {name}, which {path.name} lists")
    found = {name: files[file][name] for name, file in homes.items()}
    unlisted = {name: tensor for held in files.values() for name, tensor in held.items() if name not in found}
    return found | unlisted


def _load_file(path: Path) -> dict[str, LazyTensor]:
    if path.suffix == ".safetensors":
        return safetensors.load(path)
    tree = torch_files.load(path)
    if not isinstance(tree, dict):
        raise unsupported(path, "it holds no state dict")
    for name, value in tree.items():
        if value is not None and not isinstance(value, LazyTensor):
            raise unsupported(path, f"{name} is not a plain tensor")
    return {name: tensor for name, tensor in tree.items() if tensor is not None}


def pieces(
    path: str, tensors: Mapping[str, LazyTensor], *, always_index: bool = False, limit: int = FILE_BYTES
) -> list[Piece]:
    """`path` names the single file, as in `model/pytorch_model.bin`. Shards and index are named after it."""
    single = PurePosixPath(path)
    piece = safetensors.piece if single.suffix == ".safetensors" else torch_files.piece
    runs = shards(((name, nbytes(tensor)) for name, tensor in tensors.items()), limit)
    if len(runs) == 1 and not always_index:
        return [piece(path, dict(tensors))]
    files = {
        single.with_stem(f"{single.stem}-{number:05}-of-{len(runs):05}"): names
        for number, names in enumerate(runs, 1)
    }
    index = {
        "metadata": {"total_size": sum(map(nbytes, tensors.values()))},
        "weight_map": {name: file.name for file, names in files.items() for name in names},
    }
    written = [piece(str(file), {name: tensors[name] for name in names}) for file, names in files.items()]
    return [*written, json_piece(path + _INDEX, index)]
