"""Where a script has put the three things that it saved. The Booster leaves their names to it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from ...errors import not_whole, unsupported
from .notes import NOTES

_ROLES = {
    "model": r"model|modeling|pytorch_model|weights",
    "optimizer": r"optimizer|optim|opt|pytorch_optim",
    "scheduler": r"lr_scheduler|scheduler|sched",
}
_ENDING = r"(?P<number>[-_.][a-z_-]*\d+)?(?:\.(?:pt|pth|bin|ckpt|safetensors))?"
_SHARD = r"(?:pytorch_model|pytorch_optim|model|optimizer)\b.*-\d{5}\.(?:bin|safetensors)"


class Places(NamedTuple):
    """Each is a file or an index."""

    model: Path
    optimizer: Path | None
    scheduler: Path | None


def newest_step(folder: Path) -> Path | None:
    if _holds_one(folder):
        return folder
    steps = (path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    numbered = sorted(((_numbers(path.name), path) for path in steps), reverse=True)
    return next((path for numbers, path in numbered if numbers and _holds_one(path)), None)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _holds_one(folder: Path) -> bool:
    if (folder / NOTES).is_file():
        return True
    found = (path for role in ("model", "optimizer") for path in _named(folder, role).values())
    return any(path.is_file() or _has_tensors(path) for path in found) or _has_tensors(folder)


def _has_tensors(folder: Path) -> bool:
    names = (path.name for path in folder.iterdir())
    return any(re.fullmatch(rf"{_SHARD}|pytorch_model\.bin|model\.safetensors", name) for name in names)


def _named(folder: Path, role: str) -> dict[int, Path]:
    """By the number in their names, as in `model_10.pth`. One without a number has -1."""
    found: dict[int, Path] = {}
    for path in sorted(folder.iterdir()):
        match = re.fullmatch(f"(?:{_ROLES[role]}){_ENDING}", path.name)
        if match and not re.fullmatch(_SHARD, path.name) and (path.is_file() or _is_sharded(path)):
            number = (_numbers(match["number"] or "") or [-1])[0]
            if number in found:
                message = f"both {found[number].name} and {path.name} may be the {role}"
                raise unsupported(folder, message, "Move one of them out of the folder.")
            found[number] = path
    return found


def _is_sharded(folder: Path) -> bool:
    return any(path.name != "config.json" for path in folder.iterdir())


def find_places(folder: Path) -> Places:
    models, optimizers = _named(folder, "model"), _named(folder, "optimizer")
    # A last `model.pt` may stand beside the numbered saves that can be resumed.
    number = max(optimizers or models, default=-1)
    model = _file_in(models.get(number, folder), is_optimizer=False)
    if model is None:
        raise not_whole(folder, "the model's weights are missing")
    optimizer = _file_in(optimizers.get(number, folder), is_optimizer=True)
    if optimizer is None and number in optimizers:
        raise not_whole(optimizers[number], "the optimizer's index is missing")
    return Places(model, optimizer, _named(folder, "scheduler").get(number))


def _file_in(path: Path, is_optimizer: bool) -> Path | None:
    if path.is_file():
        return path
    own = sorted(each for each in path.iterdir() if ("optim" in each.name) == is_optimizer)
    indexes = [each for each in own if each.name.endswith(".index.json")]
    if len(indexes) > 1:
        raise unsupported(path, f"it has both {indexes[0].name} and {indexes[1].name}", "Keep one of them.")
    if not indexes and (shard := next((each for each in own if re.fullmatch(_SHARD, each.name)), None)):
        raise not_whole(path, f"the index of {shard.name} is missing")
    single = (each for each in own if each.name in ("model.safetensors", "pytorch_model.bin"))
    return next(iter((*indexes, *single)), None)
