"""The Booster's files of an optimizer, as one state dict."""

from __future__ import annotations

import io
from collections import defaultdict
from pathlib import Path
from typing import Any

from ...errors import not_whole, unsupported
from ...spans import nbytes, read_bytes
from ...storage import pickles, safetensors, torch_files
from ...storage.files import read_json, reading


def load_optimizer(path: Path) -> dict[str, Any]:
    """From a file or an index. It has `state` and `param_groups`."""
    if path.suffix != ".json":
        saved = _load_file(path)
        if not (isinstance(saved, dict) and saved.keys() >= {"state", "param_groups"}):
            raise unsupported(path, "it holds no optimizer's state dict")
        return saved
    index = read_json(path)
    with reading(path):
        homes = {int(number): path.parent / file for number, file in index["weight_map"].items()}
        groups = path.parent / index["metadata"]["param_groups"]
    files = {file: _shard(file) for file in dict.fromkeys(homes.values())}
    for number, file in homes.items():
        if number not in files[file]:
            raise not_whole(file, f"it lacks state {number}, which {path.name} lists")
    states = {number: files[file][number] for number, file in homes.items()}
    return {"state": states, "param_groups": torch_files.load(groups)}


def _shard(path: Path) -> dict[int, Any]:
    saved = _load_file(path)
    with reading(path):
        return {int(number): own for number, own in saved.get("state", saved).items()}


def _load_file(path: Path) -> Any:
    """An asynchronous save has keys such as `state.7.exp_avg`, and a pickle's bytes for what is no tensor."""
    if path.suffix != ".safetensors":
        return torch_files.load(path)
    saved: dict[str, Any] = {"state": defaultdict(dict)}
    with reading(path):
        for key, tensor in safetensors.load(path).items():
            is_pickle = tensor.dtype == "uint8" and key.endswith(("param_groups", ".step"))
            value = pickles.load(io.BytesIO(read_bytes(tensor, 0, nbytes(tensor)))) if is_pickle else tensor
            if key == "param_groups":
                saved[key] = value
            else:
                _, number, kind = key.split(".")
                saved["state"][int(number)][kind] = value
    return saved
