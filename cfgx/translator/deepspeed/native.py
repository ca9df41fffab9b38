"""The smoke driver's input: the user's own config as the installed DeepSpeed takes it, and the layout."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.deepspeed.driver_input import DeepSpeedInput
from cfgx.translator.deepspeed.job import ScriptCounts
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config.config import DeepSpeedConfig
from cfgx.translator.ds_config.meaning import (
    ACCUMULATION,
    CLIPPING,
    DEEPSPEED,
    MICRO,
    OFFLOADS,
    STAGE,
    TOTAL,
    switch_of,
)
from cfgx.translator.pytorch.native import encode
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

# Defaults that have changed are written out for a job of an earlier release.
_MOVED_DEFAULTS = ("gradient_clipping", "fp16.initial_scale_power")
# The leaves that a `--set` of a Plan key fills as they are.
_FILLED_BY: dict[str, PlanKey] = {
    TOTAL: "batch.global",
    MICRO: "batch.micro",
    ACCUMULATION: "batch.accumulation",
    CLIPPING: "optimizer.clip_norm",
    STAGE: "sharding.stage",
    **{offload.device: offload.key for offload in OFFLOADS},
    "optimizer.params.lr": "optimizer.lr",
    "optimizer.params.weight_decay": "optimizer.weight_decay",
    "optimizer.params.eps": "optimizer.eps",
    "scheduler.params.warmup_max_lr": "optimizer.lr",
}


def complete_input(native: DeepSpeedInput, config: DeepSpeedConfig, script: DeepSpeedScript | None) -> None:
    """Add the config, and what DeepSpeed leaves to the script. Call it once everything is read."""
    draft, counts = config.draft, script.counts if script else ScriptCounts()
    if script is not None and script.is_setup_module:
        native["module"] = script.source.path
    native["config"] = _installed_config(config, native)
    batch = {path: draft.plan.get(_FILLED_BY[path]) for path in (TOTAL, MICRO, ACCUMULATION)}
    if counts.batch and None not in batch.values():  # `--set` has said what the script makes of it
        native["config"] |= batch
    native["pipeline"] = _count(draft, "parallel.pipeline", counts.stages)
    by_autotp = "tensor_parallel.autotp_size" in config.leaves
    native["tensor"] = 1 if by_autotp else _count(draft, "parallel.tensor", counts.model_ranks)
    recompute = draft.plan.recompute.mode
    native["recompute"] = None if recompute is None else recompute != "none"
    native["steps"] = _count(draft, "run.steps", counts.steps)


def _count(draft: Draft, key: PlanKey, own: object) -> int | None:
    """The script's own number. The Plan stands in for a `--set`, and for a setup module's constants."""
    if type(own) is int and draft.has(key) and draft.origins[key].kind == "stated":
        return own
    planned: int | None = draft.plan.get(key)
    return planned


def _installed_config(config: DeepSpeedConfig, native: DeepSpeedInput) -> dict[str, Any]:
    """The config without what is unknown and harmless, or removed. Notes go to `upgrades` and `gaps`."""
    flat: dict[str, Any] = {}
    for path, leaf in config.leaves.items():
        if _is_kept(config, path, leaf, native):
            flat[path] = encode(leaf.value)
            if _is_switch_in_text(path, leaf, config.release):
                flat[path] = True
                native["upgrades"].append(
                    f"{path} is written out as true, as its text reads in {config.release}"
                )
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


def _is_kept(config: DeepSpeedConfig, path: str, leaf: Setting, native: DeepSpeedInput) -> bool:
    table = schema("deepspeed")
    removed = next(
        (key for name in (path.partition(".")[0], path) if (key := table.get(name)) and key.until), None
    )
    if removed is not None or (leaf.role == "unknown" and "." in path):
        if leaf.role not in ("inert", "unknown") and removed is not None:
            notes = native["gaps"] if removed.affects == "training" else native["upgrades"]
            sentence = f"{removed.name} is left out: the installed DeepSpeed no longer has it"
            if sentence not in notes:
                notes.append(sentence)
        return False
    if isinstance(leaf.value, Unknown):
        return path.startswith(("optimizer.", "scheduler.", "gradient_clipping")) and leaf.role != "inert"
    return True


def _is_switch_in_text(path: str, leaf: Setting, release: str | None) -> bool:
    """Whether it is text that the job's release takes as on, and the installed one as off."""
    key = schema(DEEPSPEED).get(path)
    if key is None or key.type != "bool" or not isinstance(leaf.value, str):
        return False
    return switch_of(path, leaf.value, release) is True and switch_of(path, leaf.value, None) is False


def _given(config: DeepSpeedConfig) -> dict[str, Any]:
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
