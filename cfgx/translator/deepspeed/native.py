"""The user's own config as the installed DeepSpeed takes it, for the smoke driver."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.ds_config.config import Config
from cfgx.translator.ds_config.sections import ACCUMULATION, MICRO, TOTAL
from cfgx.translator.pytorch.native import encode
from cfgx.translator.reading import Setting

# Defaults that have changed are written out for a job of an earlier release.
_MOVED_DEFAULTS = ("gradient_clipping", "fp16.initial_scale_power")
# The leaves that a `--set` of a Plan key fills as they are.
_FILLED_BY: dict[str, PlanKey] = {
    TOTAL: "batch.global",
    MICRO: "batch.micro",
    ACCUMULATION: "batch.accumulation",
    "gradient_clipping": "optimizer.clip_norm",
    "zero_optimization.stage": "sharding.stage",
    "zero_optimization.offload_optimizer.device": "offload.optimizer",
    "zero_optimization.offload_param.device": "offload.parameters",
    "optimizer.params.lr": "optimizer.lr",
    "optimizer.params.weight_decay": "optimizer.weight_decay",
    "optimizer.params.eps": "optimizer.eps",
    "scheduler.params.warmup_max_lr": "optimizer.lr",
}


def native_config(config: Config, native: dict[str, Any]) -> dict[str, Any]:
    """The config without what is unknown and harmless, or removed. Notes go to `upgrades` and `gaps`."""
    flat: dict[str, Any] = {}
    for path, leaf in config.leaves.items():
        if _is_kept(config, path, leaf, native):
            flat[path] = encode(leaf.value)
    for path in _MOVED_DEFAULTS:
        key = schema("deepspeed")[path]
        if path not in config.leaves and key.default_in(config.release) != key.default:
            flat[path] = key.default_in(config.release)
            native["upgrades"].append(
                f"{path} is written out as {flat[path]}, its default in {config.release}"
            )
    flat |= _given(config)
    nested: dict[str, Any] = {}
    for path, value in flat.items():
        *sections, name = path.split(".")
        table = nested
        for section in sections:
            if not isinstance(table.get(section), dict):
                table[section] = {}
            table = table[section]
        table[name] = value
    return nested


def _is_kept(config: Config, path: str, leaf: Setting, native: dict[str, Any]) -> bool:
    table = schema("deepspeed")
    removed = next(
        (key for name in (path.partition(".")[0], path) if (key := table.get(name)) and key.until), None
    )
    if removed is not None or (leaf.role == "unknown" and "." in path):
        if leaf.role not in ("inert", "unknown") and removed is not None:
            kind = "gaps" if removed.affects == "training" else "upgrades"
            sentence = f"{removed.name} is left out: the installed DeepSpeed no longer has it"
            native[kind] += [] if sentence in native[kind] else [sentence]
        return False
    if isinstance(leaf.value, Unknown):
        return path.startswith(("optimizer.", "scheduler.", "gradient_clipping")) and leaf.role != "inert"
    return True


def _given(config: Config) -> dict[str, Any]:
    """What the user gave with `--set` for leaves that the config leaves open."""
    draft, filled = config.draft, {}

    def is_open(path: str) -> bool:
        return path not in config.leaves or isinstance(config.leaves[path].value, Unknown)

    def is_given(key: PlanKey) -> bool:
        return draft.has(key) and draft.origins[key].kind == "given"

    for path, key in _FILLED_BY.items():
        applies = not path.startswith(("optimizer.", "scheduler.")) or path in config.leaves
        if is_given(key) and is_open(path) and applies:
            filled[path] = draft.get(key)
    if (is_given("precision.dtype") and is_open("fp16.enabled") and is_open("bf16.enabled")) or (
        is_given("precision.dtype") and any(path in config.autos for path in ("fp16.enabled", "bf16.enabled"))
    ):
        filled |= {f"{dtype}.enabled": draft.get("precision.dtype") == dtype for dtype in ("fp16", "bf16")}
    return filled
