"""`fp16` and `zero`: precision, loss scaling, sharding and offload."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.gpc.config import GpcConfig
from cfgx.translator.reading import Setting

_APEX_WEIGHTS = {"O1": "autocast", "O2": "master", "O3": "half"}
_HALVES = {"half": "fp16", "float16": "fp16", "fp16": "fp16", "bfloat16": "bf16", "bf16": "bf16"}
_ROUNDING = "tunes the loss scale or the casts; rounding may differ"
_NO_SCALE = "bf16 has no loss scale"
# Before `tensor_placement_policy`, in the order in which they are looked for.
_OLD_OFFLOAD: dict[PlanKey, tuple[str, ...]] = {
    "offload.optimizer": (
        "optimizer_config.cpu_offload",
        "cpu_offload",
        "offload_optimizer_config.device",
        "offload_config.device",
    ),
    "offload.parameters": (
        "model_config.offload_config.device",
        "offload_param_config.device",
        "offload_config.device",
    ),
}


def read_precision(config: GpcConfig, shards_parameters: Setting | None) -> Any:
    """Put all of it, and return the kind of engine: fp32, NAIVE, TORCH, APEX, zero, or an Unknown."""
    kind = _read_zero(config, shards_parameters) if "zero" in config.raw else _read_amp(config)
    if dtype := config.first("model.dtype"):
        config.draft.link("precision.dtype", dtype)
    config.mark("fp16", "speed", _ROUNDING)
    return kind


def _mode(config: GpcConfig) -> Any:
    mode = config.get("fp16.mode")
    if mode is None or mode.value is None or isinstance(mode.value, Unknown):
        return mode and mode.value
    name = str(mode.value).rpartition(".")[2]
    if name in ("NAIVE", "TORCH", "APEX") and not isinstance(config.raw["fp16.mode"], str):
        return name
    message = f"fp16.mode {mode.value} is none of AMP_TYPE.NAIVE, AMP_TYPE.TORCH and AMP_TYPE.APEX"
    return Unknown(message, mode.position)


def _read_amp(config: GpcConfig) -> Any:
    draft, mode = config.draft, _mode(config)
    if mode is None:
        return _read_plain(config)
    chosen = config.stated_or("fp16.mode", None)
    draft.put("precision.dtype", mode if isinstance(mode, Unknown) else "fp16", chosen)
    if mode == "NAIVE":
        _put_storage(config, chosen, "master", "half")
        dynamic = config.stated_or("fp16.dynamic_grad_scale", True)
        _read_scaler(config, "fp16", 2**16, None, dynamic)
    elif mode == "TORCH":
        _put_storage(config, chosen, "autocast", "fp32")
        draft.take("precision.loss_scale", config.stated_or("fp16.init_scale", 2**16))
        draft.take("precision.scale_window", config.stated_or("fp16.growth_interval", 2000))
        draft.put("precision.dynamic_scale", True, chosen)
    elif mode == "APEX":
        level = config.stated_or("fp16.opt_level", "O1")
        if level.value == "O0":
            draft.put("precision.dtype", "fp32", level)
        else:
            draft.put("precision.weights", compute(_APEX_WEIGHTS.get, level.value), level)
    return mode


def _read_plain(config: GpcConfig) -> str:
    draft = config.draft
    if isinstance(config.raw.get("fp16"), Table) and "fp16.mode" not in config.raw:
        draft.put("precision.dtype", Unknown("fp16 has no mode", config.where("fp16")), *config.under("fp16"))
        return "fp32"
    dtype = config.first("model.dtype")
    half = _HALVES.get(str(dtype.value).rpartition(".")[2]) if dtype else None
    if dtype and half:
        draft.put("precision.dtype", half, dtype)
        _put_storage(config, dtype, "half", "half")
    else:
        draft.put("precision.dtype", "fp32", config.first("fp16.mode") or config.stated_or("fp16", None))
    config.mark("fp16", "inert", "the mode is None")
    return "fp32"


def _put_storage(config: GpcConfig, chosen: Setting, weights: str, gradients: str) -> None:
    config.draft.put("precision.weights", weights, chosen)
    config.draft.put("precision.gradients", gradients, chosen)


def _read_scaler(
    config: GpcConfig, section: str, first: int, floor: int | None, dynamic: Setting | None
) -> None:
    draft = config.draft
    scale = draft.take("precision.loss_scale", config.stated_or(f"{section}.initial_scale", first))
    low, high = config.stated_or(f"{section}.min_scale", floor), config.first(f"{section}.max_scale")
    if high and low.value == high.value == scale:
        draft.put("precision.dynamic_scale", False, high, low)
    elif dynamic:
        draft.take("precision.dynamic_scale", dynamic)
    else:
        draft.put("precision.dynamic_scale", True, draft.settings["zero"])
    if draft.get("precision.dynamic_scale") is not False:
        draft.take("precision.min_scale", low)
        draft.take("precision.scale_window", config.stated_or(f"{section}.growth_interval", 1000))
        draft.take("precision.hysteresis", config.stated_or(f"{section}.hysteresis", 2))


def _read_zero(config: GpcConfig, shards_parameters: Setting | None) -> Any:
    draft = config.draft
    zero = config.first("zero") or draft.state("zero", True, config.where("zero"))
    if not isinstance(config.raw["zero"], Table):
        unknown = zero.value
        if not isinstance(unknown, Unknown):
            unknown = Unknown("zero is not a dict, but its presence alone turns sharding on", zero.position)
        for key in ("precision.dtype", "sharding.stage", "offload.optimizer", "offload.parameters"):
            draft.put(key, unknown, zero)
        return unknown
    if isinstance(_mode(config), str):
        config.mark("fp16", "inert", "fp16 and zero cannot both be set")
    if level := config.first("zero.level"):
        draft.take("sharding.stage", level)
    elif shards_parameters:
        stage = compute(lambda sharded: 3 if sharded else 2, shards_parameters.value)
        draft.put("sharding.stage", stage, shards_parameters, zero)
    else:
        draft.put("sharding.stage", 3, zero)
    bf16 = config.get("zero.model_config.bf16") or zero
    dtype = compute(lambda on: "bf16" if on else "fp16", False if bf16 is zero else bf16.value)
    reuse = config.first("zero.model_config.reuse_fp16_shard")
    _put_storage(config, zero, "master", "half" if reuse and reuse.value is True else "fp32")
    # A script that wraps the optimizer itself hands it an `fp16` section that has no mode.
    scaler = (
        "fp16" if "fp16.initial_scale" in config.raw and _mode(config) is None else "zero.optimizer_config"
    )
    if draft.put("precision.dtype", dtype, bf16) == "fp16":
        _read_scaler(config, scaler, 2**32, 1, None)
    for leaf in config.under("zero.optimizer_config"):
        if not leaf.keys and any(word in leaf.name for word in ("scale", "growth", "backoff", "hysteresis")):
            if dtype == "bf16":
                draft.mark(leaf, "inert", _NO_SCALE)
            else:
                draft.mark(leaf, "speed", _ROUNDING)
    _read_offload(config, zero)
    if strategy := config.first("zero.model_config.shard_strategy"):
        draft.link("sharding.stage", strategy)
    if "zero.model_config" not in config.raw:
        config.mark("zero", "speed", topic="sharding")
    return "zero"


def _offload_device(stated: Any) -> Any:
    """The early keys hold a device's name or a switch."""
    if stated in ("cpu", "nvme"):
        return stated
    return "cpu" if stated is True else "none"


def _read_offload(config: GpcConfig, zero: Setting) -> None:
    draft = config.draft
    policy = config.get("zero.model_config.tensor_placement_policy")
    for key, spellings in _OLD_OFFLOAD.items():
        if policy:
            device = compute(lambda name: "none" if name == "cuda" else "cpu", policy.value)
            draft.put(key, device, policy)
        elif old := config.first(*(f"zero.{spelling}" for spelling in spellings)):
            draft.put(key, compute(_offload_device, old.value), old)
        else:
            draft.put(key, "none", zero)
    if policy and policy.value == "auto":
        policy.note = '"auto" keeps on the GPU what fits, and is read as offload to the host'
