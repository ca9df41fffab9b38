"""A DeepSpeed config in ColossalAI's terms.

These functions are copied into the user's repository, where the engine reads its config as the job starts.
cfgx calls them only to foresee what they refuse, and a test holds them to the translator.
"""

import json
import re
from typing import Any

from ...frameworks.booster_plugins import data_parallel_plugin

LATEST_RELEASE = (0, 20, 3)
SCHEDULES = {
    "WarmupLR": "warmup_lr",
    "WarmupDecayLR": "warmup_decay_lr",
    "WarmupCosineLR": "warmup_cosine_lr",
    "LRRangeTest": "lr_range_test",
    "OneCycle": "one_cycle",
}


def parse_config(text: str) -> Any:
    """JSON, with the comments and trailing commas that DeepSpeed allows."""
    for extra in (r"//.*|#.*|/\*[\s\S]*?\*/", r",(?=\s*[\]}])"):
        text = re.sub(rf'("(?:\\.|[^"\\])*")|{extra}', lambda found: found[1] or "", text)
    return json.loads(text)


def translate(
    config: dict[str, Any], release: tuple[int, ...] = LATEST_RELEASE, gemini: bool = False
) -> dict[str, Any]:
    """The settings that train as `config` does on that release of DeepSpeed.

    ZeRO-3 becomes ZeRO-2, which trains the same, unless `gemini` says that Gemini suits the job.
    """
    refuse_what_booster_lacks(config)
    zero = config.get("zero_optimization") or {}
    zero = zero if isinstance(zero, dict) else {"stage": int(zero)}
    batch = {
        "micro": config.get("train_micro_batch_size_per_gpu"),
        "accumulation": config.get("gradient_accumulation_steps"),
        "global": config.get("train_batch_size"),
    }
    if batch["accumulation"] is None and (batch["micro"] is None or batch["global"] is None):
        batch["accumulation"] = 1
    is_adam = (config.get("optimizer") or {}).get("type", "adam").lower() in ("adam", "adamw")
    plugin = translate_plugin(config, zero, gemini and is_adam, release)
    return {
        "plugin": plugin,
        "batch": batch,
        "zero_stage": stated(zero, "stage", 0),
        "optimizer": translate_optimizer(config.get("optimizer"), plugin),
        "scheduler": translate_scheduler(config.get("scheduler"), release),
    }


def stated(section: dict[str, Any], key: str, default: Any) -> Any:
    """DeepSpeed takes the default for an "auto" that nobody has filled."""
    value = section.get(key)
    return default if value is None or (isinstance(value, str) and value == "auto") else value


def refuse_what_booster_lacks(config: dict[str, Any]) -> None:
    switched = (
        "amp curriculum_learning data_efficiency hybrid_engine progressive_layer_drop quantize_training"
    )
    sections = {name: value for name, value in config.items() if isinstance(value, dict)}
    zero = sections.get("zero_optimization", {})
    degrees = {
        "tensor_parallel": sections.get("tensor_parallel", {}).get("autotp_size"),
        "sequence_parallel_size": config.get("sequence_parallel_size"),
    }
    found = [name for name in switched.split() if sections.get(name, {}).get("enabled") is True]
    found += [name for name in ("compression_training", "sparse_attention") if name in sections]
    found += [name for name, size in degrees.items() if isinstance(size, int) and size > 1]
    found += [
        name for name in ("zero_quantized_weights", "zero_quantized_gradients") if zero.get(name) is True
    ]
    autocast = sections.get("torch_autocast", {})
    if autocast.get("enabled") is True and not str(autocast.get("dtype")).endswith(("bfloat16", "bf16")):
        found.append("torch_autocast in fp16")
    found += ["zenflow"] * ("zenflow" in zero)
    found += ["managed_gradient_accumulation"] * (config.get("managed_gradient_accumulation") is False)
    found += ["gradient_allreduce_op"] * (str(config.get("gradient_allreduce_op")) == "sum")
    if found:
        raise ValueError(f"Booster has nothing like the config's {', '.join(found)}")
    numbers = "train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps gradient_clipping"
    unfilled = [name for name in numbers.split() if isinstance(config.get(name), str)]
    if unfilled:
        raise ValueError(f"the config's {unfilled[0]} is {config[unfilled[0]]!r}, and nothing fills it")


def translate_plugin(
    config: dict[str, Any], zero: dict[str, Any], gemini: bool, release: tuple[int, ...]
) -> dict[str, Any]:
    fp16, bf16 = config.get("fp16") or {}, config.get("bf16", config.get("bfloat16")) or {}
    precision = (
        "fp16" if stated(fp16, "enabled", False) else "bf16" if stated(bf16, "enabled", False) else "fp32"
    )
    max_norm = config.get("gradient_clipping", 1.0 if release >= (0, 19, 3) else 0.0)
    params = {"precision": precision, "max_norm": max_norm}
    if precision == "fp16" and stated(fp16, "loss_scale", 0):
        params.update(dict.fromkeys(("initial_scale", "min_scale", "max_scale"), fp16["loss_scale"]))
    elif precision == "fp16":
        params["initial_scale"] = 2 ** stated(fp16, "initial_scale_power", 16 if release >= (0, 8) else 32)
        names = {
            "loss_scale_window": "growth_interval",
            "hysteresis": "hysteresis",
            "min_loss_scale": "min_scale",
        }
        params.update({new: fp16[old] for old, new in names.items() if stated(fp16, old, 0)})

    def offloads(section: str, old_switch: str) -> bool:
        return bool(stated(stated(zero, section, {}), "device", "none") != "none" or zero.get(old_switch))

    stage = stated(zero, "stage", 0)
    offload = stage > 0 and offloads("offload_optimizer", "cpu_offload")
    offload_weights = stage == 3 and offloads("offload_param", "cpu_offload_param")
    kind = data_parallel_plugin(stage, precision != "fp32", offload, gemini)
    if kind == "GeminiPlugin" and (offload or offload_weights):
        params.update(offload_optim_frac=1.0, offload_param_frac=float(offload_weights))
    elif kind == "LowLevelZeroPlugin":
        params = {"stage": min(stage, 2), **params, **({"cpu_offload": True} if offload else {})}
    return {"type": kind, "params": params}


def translate_optimizer(section: Any, plugin: dict[str, Any]) -> Any:
    if not section or not section.get("type"):
        return None
    kind, params = section["type"], dict(section.get("params", {}))
    if "betas" in params and isinstance(params["betas"], list):
        params["betas"] = tuple(params["betas"])
    if kind.lower() not in ("adam", "adamw"):
        # These treat each weight by itself, so that sharding changes nothing.
        known = {
            name.lower(): name
            for name in ("SGD", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "RMSprop")
        }
        if kind.lower() not in known:
            return {"refused": f"Booster has no optimizer that shards {kind} and computes the same"}
        return {"type": known[kind.lower()], "params": params}
    decoupled = bool(params.pop("adam_w_mode", True) or kind.lower() == "adamw")
    torch_adam = params.pop("torch_adam", False)
    params.setdefault("weight_decay", 0.01 if torch_adam and decoupled else 0.0)
    for name in ("set_grad_none", "fused", "foreach", "fp32_optimizer_states"):
        params.pop(name, None)
    corrected = params.pop("bias_correction", True)
    if plugin["type"] == "GeminiPlugin" or "cpu_offload" in plugin["params"] or not corrected:
        if params.pop("amsgrad", False):
            return {"refused": "HybridAdam has no amsgrad"}
        switches = {"adamw_mode": decoupled, "bias_correction": corrected}
        return {
            "type": "HybridAdam",
            "params": {**params, **{name: on for name, on in switches.items() if not on}},
        }
    return {"type": "AdamW" if decoupled else "Adam", "params": params}


def translate_scheduler(section: Any, release: tuple[int, ...]) -> Any:
    if not section or not section.get("type"):
        return None
    kind, params = section["type"], dict(section.get("params", {}))
    if params.pop("last_batch_iteration", -1) != -1:
        return {"refused": f"this {kind} cannot start from a last_batch_iteration"}
    if kind.startswith("Warmup") and release < (0, 15, 3):
        params["first_at_own_rate"] = True
    if kind == "WarmupLR" and release < (0, 17, 2):
        params.setdefault("warmup_max_lr", 0.001)
    if kind == "WarmupCosineLR" and release < (0, 19, 3):
        params["runs_on"] = True
    return {"type": SCHEDULES.get(kind, kind), "params": params}
