"""A gpc.config as a dict: decoded from its static reading, and shrunk to a miniature."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch
from colossalai.legacy.amp import AMP_TYPE

from .. import clients, generated, verdict
from ..colossalai_shared.sizes import chunks_that_fit
from ..protocol import CannotRun, Miniature

ConfigDict = dict[str, Any]

_LIBRARY_KEYS = (
    "parallel", "fp16", "zero", "clip_grad_norm", "gradient_accumulation", "gradient_handler",
    "torch_ddp", "NUM_MICRO_BATCHES",
)  # fmt: skip
# From these the engine takes the shape of what the user's own model sends between stages.
_SHAPE_KEYS = ("TENSOR_SHAPE", "GLOBAL_BATCH_SIZE")


def decode(encoded: ConfigDict) -> ConfigDict:
    """What the library reads, with its calls made, and the batch size."""
    config = {}
    for key in _LIBRARY_KEYS:
        if key in encoded:
            try:
                config[key] = clients.decode(encoded[key])
            except CannotRun as error:
                raise CannotRun(f"the config's {key}: {error}") from error
    if isinstance(encoded.get("BATCH_SIZE"), int):
        config["BATCH_SIZE"] = encoded["BATCH_SIZE"]
    model = encoded.get("model")
    if isinstance(model, dict) and "num_chunks" in model:
        config["model"] = {"num_chunks": clients.decode(model["num_chunks"])}
    return config


def from_file(path: str) -> ConfigDict:
    """The globals of a generated config.py that ColossalAI keeps."""
    found = vars(generated.load(str(path))).items()
    kept = {key: value for key, value in found if not inspect.ismodule(value) and not inspect.isclass(value)}
    return {key: value for key, value in kept.items() if not key.startswith("__")}


def degree(config: ConfigDict, kind: str) -> int:
    value = (config.get("parallel") or {}).get(kind, 1)
    size = value.get("size", 1) if isinstance(value, dict) else value
    return size if isinstance(size, int) and size > 0 else 1


def smallest_world(config: ConfigDict) -> int:
    return math.prod(degree(config, kind) for kind in ("tensor", "pipeline"))


def chunks(config: ConfigDict) -> int | None:
    """None where the schedule is not the interleaved one."""
    return (config.get("model") or {}).get("num_chunks")


def amp_mode(config: ConfigDict) -> Any:
    return (config.get("fp16") or {}).get("mode")


def unrunnable_amp(config: ConfigDict) -> str | None:
    """Why this environment cannot run the config's kind of mixed precision, though the user's may."""
    if amp_mode(config) == AMP_TYPE.TORCH and not torch.__version__.startswith("1."):
        return "the legacy engine's AMP_TYPE.TORCH runs only on torch 1"
    if amp_mode(config) == AMP_TYPE.APEX:
        return "cfgx does not run AMP_TYPE.APEX"
    return None


def fit_to_device(config: ConfigDict) -> ConfigDict:
    placement = (config.get("zero") or {}).get("model_config") or {}
    if placement.get("tensor_placement_policy") != "auto" or torch.cuda.is_available():
        return config
    verdict.gap('The placement policy "auto" needs a GPU; it ran as "cpu".')
    return config | {
        "zero": config["zero"] | {"model_config": placement | {"tensor_placement_policy": "cpu"}}
    }


def shrink(config: ConfigDict, mini: Miniature) -> ConfigDict:
    shrunk = {key: value for key, value in config.items() if key not in _SHAPE_KEYS}
    accumulates = (config.get("gradient_accumulation") or 1) > 1
    if accumulates and degree(config, "pipeline") > 1:
        raise CannotRun("with a pipeline the engine counts micro-batches as accumulation steps, at any size")
    if mini.tensor > 1 and (mode := config["parallel"]["tensor"].get("mode")) != "1d":
        verdict.gap(f"The miniature's tensor parallelism was 1d, not {mode}.")
    tensor = {"size": mini.tensor, "mode": "1d" if mini.tensor > 1 else None}
    shrunk["parallel"] = {"pipeline": mini.pipeline, "tensor": tensor}
    shrunk["BATCH_SIZE"] = mini.micro * mini.accumulation
    if accumulates:
        shrunk |= {"BATCH_SIZE": mini.micro, "gradient_accumulation": mini.accumulation}
    if mini.pipeline > 1:
        shrunk["NUM_MICRO_BATCHES"] = mini.accumulation
    if count := chunks(config):
        shrunk["model"] = config["model"] | {"num_chunks": chunks_that_fit(count, mini)}
    if config.get("gradient_handler"):
        shrunk["gradient_handler"] = _handlers(config["gradient_handler"], mini.dtype)
    if mini.dtype == "fp32":
        shrunk.pop("fp16", None)
        if shrunk.pop("zero", None) is not None:
            verdict.note("The legacy `zero` is always 16-bit, so the fp32 run had sharding and offload off.")
    elif reason := unrunnable_amp(config):
        raise CannotRun(reason)
    return shrunk


def _handlers(handlers: list[ConfigDict], dtype: str) -> list[ConfigDict]:
    """What the miniature runs without leaves its reduction to the plain data-parallel handler."""
    idle = ["SequenceParallelGradientHandler"]
    if dtype == "fp32":
        idle.append("ZeROGradientHandler")
    return [
        {"type": "DataParallelGradientHandler"} if each.get("type") in idle else each for each in handlers
    ]
