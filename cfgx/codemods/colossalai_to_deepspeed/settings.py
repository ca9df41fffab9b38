"""The DeepSpeed config for a plugin's settings. It is also copied into the support module."""

import math
from typing import Any

IDLE_AT = {
    "tp_size": 1,
    "pp_size": 1,
    "sp_size": 1,
    "custom_policy": None,
    "master_weights": True,
    "norm_type": 2,
    "use_fp8": False,
    "fp8_communication": False,
}


def zero_config(
    stage: int,
    precision: str,
    offload_optimizer: bool = False,
    offload_parameters: bool = False,
    bucket_size_in_m: float = 0,
    max_norm: float = 0.0,
    initial_scale: float = 2**16,
    growth_interval: int = 1000,
    hysteresis: int = 2,
    min_scale: float = 1,
    **options: Any,
) -> dict[str, Any]:
    """Other `options` only tune ColossalAI's speed, but for those that are refused here."""
    for name, value in IDLE_AT.items():
        if options.get(name) not in (value, None):
            raise NotImplementedError(f"{name}={options[name]!r} has not been moved to DeepSpeed")
    zero: dict[str, Any] = {"stage": stage}
    if offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu"}
    if offload_parameters:
        zero["offload_param"] = {"device": "cpu"}
    if bucket_size_in_m:
        zero["reduce_bucket_size"] = int(bucket_size_in_m * 2**20)
    config = {"zero_optimization": zero, "gradient_clipping": max_norm or 0.0}
    if precision == "bf16":
        config["bf16"] = {"enabled": True}
    elif precision == "fp16":
        config["fp16"] = {
            "enabled": True,
            "initial_scale_power": round(math.log2(initial_scale)),
            "loss_scale_window": growth_interval,
            "hysteresis": hysteresis,
            "min_loss_scale": max(1, int(min_scale)),
        }
    elif precision != "fp32":
        raise ValueError(f"precision must be fp16, bf16 or fp32, not {precision!r}")
    return config
