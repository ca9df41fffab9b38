"""What a gpc.config may ask for that Booster cannot do the same. Migrated jobs get a copy of this check."""

from typing import Any


def refusal(config: Any) -> str:
    """Why Booster cannot train as the legacy engine did with this config; "" if it can."""
    for name in ("pipeline", "tensor"):
        part = (config.get("parallel") or {}).get(name, 1)
        if (part.get("size", 1) if isinstance(part, dict) else part) != 1:
            return f"{name} parallelism rests on the legacy layers and schedules"
    if config.get("gradient_handler") is not None:
        return "Booster has no gradient handlers"
    fp16 = dict(config.get("fp16") or {})
    mode = fp16.pop("mode", None)
    mode = getattr(mode, "value", mode)
    known = {"growth_factor", "backoff_factor", "growth_interval"}
    if mode == "naive":
        known |= {"initial_scale", "min_scale", "max_scale", "hysteresis", "verbose", "clip_grad_norm"}
    elif mode == "torch":
        known.add("init_scale")
    elif mode is not None:
        return "of the fp16 modes, Booster has only TORCH and NAIVE"
    if mode and set(fp16) - known:
        return f"Booster has nothing like fp16.{min(set(fp16) - known)}"
    if "zero" in config:
        sharding = (config["zero"] or {}).get("model_config") or {}
        if (config.get("gradient_accumulation") or 1) != 1:
            return "Gemini does not accumulate gradients as the legacy zero did"
        if "offload_config" in sharding or sharding.get("bf16"):
            return "zero is migrated only in fp16, and with a tensor_placement_policy"
    return ""
