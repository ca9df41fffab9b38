"""The key that a stray one of a config was meant to be."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Table
from cfgx.schemas.keys import schema

# What other programs call the same settings. A config may hold them for its own script to read.
_FOREIGN = {
    "max_grad_norm": "gradient_clipping",
    "clip_grad": "gradient_clipping",
    "clip_grad_norm": "gradient_clipping",
    "gradient_clip_val": "gradient_clipping",
    "global_batch_size": "train_batch_size",
    "micro_batch_size": "train_micro_batch_size_per_gpu",
    "train_micro_batch_size": "train_micro_batch_size_per_gpu",
    "per_device_train_batch_size": "train_micro_batch_size_per_gpu",
    "zero": "zero_optimization",
    "zero_stage": "zero_optimization.stage",
    "lr_scheduler": "scheduler",
    "lr": "optimizer.params.lr",
    "weight_decay": "optimizer.params.weight_decay",
    "optimizer.name": "optimizer.type",
}
_HOMES = ("", "zero_optimization.", "fp16.")
_ARGUMENT_SECTIONS = ("optimizer", "scheduler")


def meant_by(path: str, value: Any, config: Table) -> tuple[str | None, bool]:
    """The key, and whether the author can have meant no other, so that it may be renamed."""
    table = schema("deepspeed")
    section, _, name = path.rpartition(".")
    if path in _FOREIGN:
        return _FOREIGN[path], False
    if section in _ARGUMENT_SECTIONS and isinstance(block := config.get(section), Table):
        kind = block.get("type")
        if isinstance(kind, str) and f"{section}.params.{kind}.{name}" in table:
            return f"{section}.params.{name}", not _holds(config, f"{section}.params.{name}")
    # Any section may seem to have a switch, and loss scaling under bf16 was only copied from fp16.
    may_move = name not in ("", "enabled") and section != "bf16"
    homes = [home + name for home in _HOMES if may_move and home + name in table]
    meant = homes[0] if homes else table.suggest(path)
    if meant is None or (key := table.get(meant)) is None:
        return None, False
    fits = isinstance(value, Table) == (key.type == "section") and key.until is None
    # The script may read a "stage" or a "profile" of its own.
    is_misplaced = bool(homes) and ("_" in name or isinstance(value, Table))
    # Offload refuses most optimizers that a script passes, so turning it on can break a job that runs.
    fits = fits and "offload" not in meant.rpartition(".")[2]
    return meant, fits and not _holds(config, meant) and (is_misplaced or _is_slip(path, meant))


def _holds(table: Any, path: str) -> bool:
    for name in path.split("."):
        if not isinstance(table, Table) or name not in table:
            return False
        table = table[name]
    return True


def _shared_start(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def _is_slip(written: str, meant: str) -> bool:
    """Whether they differ in case, hyphens, or two neighbouring letters at most."""
    first, second = (text.lower().replace("-", "_") for text in (written, meant))
    start = _shared_start(first, second)
    end = _shared_start(first[start:][::-1], second[start:][::-1])
    differing = [text[start : len(text) - end] for text in (first, second)]
    return all(len(part) <= 2 and not any(map(str.isdigit, part)) for part in differing)
