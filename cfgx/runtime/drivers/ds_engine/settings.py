"""A DeepSpeed config, made fit for this machine and shrunk to a miniature."""

from __future__ import annotations

import copy
import math
from typing import Any

from .. import verdict
from ..clients import is_unknown
from ..protocol import CannotRun, Miniature

Config = dict[str, Any]

GLOBAL, MICRO, ACCUMULATION = (
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
)
# These write files or reach services, and change nothing that is trained.
_REPORTERS = ("tensorboard", "wandb", "comet", "csv_monitor", "flops_profiler", "autotuning")
# In elements. The defaults would take gigabytes, and keep every tiny parameter whole under stage 3.
_SIZES = {"reduce_bucket_size": 20_000, "allgather_bucket_size": 20_000}
_STAGE_3_SIZES = {"prefetch_bucket_size": 5_000, "param_persistence_threshold": 100}
_DECISIVE = ("gradient_clipping", "enabled", "dtype", "stage", "device", "autotp_size")
_QUANTIZED = ("zero_quantized_weights", "zero_quantized_nontrainable_weights", "zero_quantized_gradients")


def section(config: Config, name: str) -> Config:
    """The section if there is one; else an empty one that is not part of the config."""
    found = config.get(name)
    return found if isinstance(found, dict) else {}


def unknown_sections(config: Config) -> list[str]:
    parts = {"optimizer": "optimizer", "scheduler": "schedule"}
    return [part for name, part in parts.items() if is_unknown(config.get(name))]


def runnable(original: Config) -> Config:
    """A copy without unknown values, side effects or large buffers."""
    config = copy.deepcopy(original)
    for name in ("optimizer", "scheduler"):
        if is_unknown(config.get(name)):
            del config[name]
    if sum(key in config and not is_unknown(config[key]) for key in (GLOBAL, MICRO, ACCUMULATION)) < 2:
        for key in (GLOBAL, MICRO, ACCUMULATION):
            if is_unknown(config.get(key)):
                raise CannotRun(f"{key} is not known")
    _drop_unknowns(config, "")
    for name in _REPORTERS:
        if section(config, name).get("enabled"):
            config[name]["enabled"] = False
    if section(config, "hybrid_engine").get("enabled"):
        config["hybrid_engine"]["enabled"] = False
        verdict.note("the hybrid engine, which only generates text, was left off")
    if config.get("zero_optimization") is True:
        config["zero_optimization"] = {"stage": 1}
    zero = section(config, "zero_optimization")
    for name, limit in (_SIZES | _STAGE_3_SIZES).items():
        key = f"stage3_{name}" if name in _STAGE_3_SIZES and name not in zero else name
        value = zero.get(key, "auto")
        if value == "auto" or (isinstance(value, (int, float)) and value > limit):
            zero[key] = limit
    if zero.pop("zenflow", None) is not None:
        verdict.gap("it ran without ZenFlow, which delays updates in a process of its own")
    for name in on_nvme(config):
        zero[name]["device"] = "cpu"
        verdict.gap(f"{name} to NVMe ran as offload to the CPU")
    return config


def on_nvme(config: Config) -> list[str]:
    zero = section(config, "zero_optimization")
    return [
        name for name in ("offload_optimizer", "offload_param") if section(zero, name).get("device") == "nvme"
    ]


def _drop_unknowns(config: Config, path: str) -> None:
    for key, value in list(config.items()):
        if isinstance(value, dict) and "unknown" not in value:
            _drop_unknowns(value, f"{path}{key}.")
        elif is_unknown(value):
            del config[key]
            if key not in (GLOBAL, MICRO, ACCUMULATION) and not path.startswith(_REPORTERS):
                say = verdict.gap if key in _DECISIVE else verdict.note
                say(f"{path}{key} is not known, so it ran at its default")


def smallest_world(config: Config, model_ranks: int) -> tuple[int, bool]:
    """A world for a job that does not state one, and whether the config settles the global batch."""
    sizes = [config.get(key) for key in (GLOBAL, MICRO, ACCUMULATION)]
    total, micro, accumulation = (size if isinstance(size, int) else 0 for size in sizes)
    if total and micro and accumulation:
        return max(1, total // (micro * accumulation)) * model_ranks, True
    return model_ranks * (section(config, "tensor_parallel").get("autotp_size") or 1), bool(total)


def shrink(config: Config, mini: Miniature) -> None:
    """Override the layout and the precision, in place."""
    autotp = section(config, "tensor_parallel")
    if autotp.get("autotp_size"):
        autotp["autotp_size"] = mini.tensor if mini.tensor > 1 else 0
        section(autotp, "tp").pop("tp_size", None)
    config |= {MICRO: mini.micro, ACCUMULATION: mini.accumulation}
    config[GLOBAL] = mini.global_batch * (
        autotp.get("autotp_size") or 1
    )  # AutoTP's ranks count as data ranks
    config.pop("data_parallel_size", None)
    if config.pop("sequence_parallel_size", 1) > 1:
        verdict.gap("sequence parallelism needs the model's own attention, so the miniature ran without it")
    zero = section(config, "zero_optimization")
    if zero.get("zero_hpz_partition_size", 1) > 1:
        zero["zero_hpz_partition_size"] = 1
    for key in _QUANTIZED:
        if zero.pop(key, False):
            verdict.gap(f"the miniature ran without {key}")
    if mini.dtype == "fp32":
        for key in ("fp16", "bf16", "bfloat16", "torch_autocast"):
            if key in config:
                config[key] = {"enabled": False}
        for key in ("data_types", "communication_data_type"):
            config.pop(key, None)
    elif mini.dtype == "fp16":
        fp16 = config.setdefault("fp16", {})
        fp16["initial_scale_power"] = round(math.log2(mini.loss_scale))
        if isinstance(fp16.get("loss_scale"), (int, float)):
            fp16["loss_scale"] = min(fp16["loss_scale"], mini.loss_scale)
    if mini.stand_in_optimizer:
        config["zero_force_ds_cpu_optimizer"] = False


def stage_0_defect(config: Config, mini: Miniature) -> str | None:
    """How DeepSpeed would go wrong on this miniature without ZeRO. Stage 1 computes the same job rightly."""
    if section(config, "zero_optimization").get("stage") not in (None, 0, "auto"):
        return None
    if mini.dtype == "fp32" or section(config, "torch_autocast").get("enabled"):
        clips = mini.pipeline > 1 and config.get("gradient_clipping", 1.0)
        return "clips an fp32 pipeline by the norm of its first stage alone" if clips else None
    if mini.dtype == "fp16":
        return "takes an empty first step and, since 0.18.3, divides by a loss scale that it never applied"
    return None if mini.pipeline > 1 else "takes an empty optimizer step at start-up under bf16"


def use_stage_1(config: Config) -> None:
    config["zero_optimization"] = {"stage": 1, **_SIZES}
    config["zero_allow_untested_optimizer"] = True
