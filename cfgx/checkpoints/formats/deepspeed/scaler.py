"""The state of fp16's dynamic loss scale."""

from collections.abc import Mapping
from typing import Any

from ...state import LossScale
from ...storage.pickles import Dtype, Record, instance
from ...tensors import item

_CLASS = "deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler"
# Each attribute with its key in the Plan, and DeepSpeed's default.
_SETTINGS = {
    "scale_window": ("precision.scale_window", 1000),
    "min_scale": ("precision.min_scale", 1),
    "delayed_shift": ("precision.hysteresis", 2),
}


def scaler_fields(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """ZeRO saves its scaler as an object, and stage 0 among its other keys. Empty unless it is dynamic."""
    scaler = saved.get("loss_scaler")
    fields = scaler.fields if isinstance(scaler, Record) else saved
    return fields if "last_overflow_iter" in fields else {}


def loss_scale(fields: Mapping[str, Any]) -> LossScale | None:
    if not fields:
        return None
    clean = max(0, fields["cur_iter"] - fields["last_overflow_iter"] - 1)
    # DeepSpeed counts on when the scale grows, which it does one step after each full window.
    good_steps = clean and (clean - 1) % fields["scale_window"] + 1
    return LossScale(float(item(fields["cur_scale"])), good_steps, fields.get("cur_hysteresis"))


def torch_loss_scale(saved: Any) -> LossScale | None:
    """From a GradScaler's state dict, which a written job under torch_autocast adds to the client state."""
    if not isinstance(saved, dict) or not saved.keys() >= {"scale", "_growth_tracker"}:
        return None
    return LossScale(float(saved["scale"]), saved["_growth_tracker"])


def scaler_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    """By the Plan's keys."""
    return {key: fields[name] for name, (key, _) in _SETTINGS.items() if name in fields}


def saved_scaler(scale: LossScale, settings: Mapping[str, Any], is_consecutive: bool) -> Record:
    """It replaces the job's scaler on loading, so it has to have the job's `settings`."""
    fields = {name: settings.get(key, default) for name, (key, default) in _SETTINGS.items()}
    hysteresis = fields["delayed_shift"] if scale.hysteresis is None else scale.hysteresis
    fields |= {
        "cur_scale": float(scale.scale),
        "cur_iter": scale.good_steps or 0,
        "last_overflow_iter": -1,
        "cur_hysteresis": max(1, hysteresis),  # Megatron counts on below the 1 at which DeepSpeed stays
        "scale_factor": 2.0,
        "consecutive_hysteresis": is_consecutive,
        "raise_error_at_min_scale": True,
        "dynamic": True,
        "dtype": Dtype("float16"),
    }
    return instance(_CLASS, fields)
