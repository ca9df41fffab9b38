"""The arguments of ColossalAI before 0.3.2, for values that are known only at run time."""

import torch
from colossalai.booster.plugin import GeminiPlugin, LowLevelZeroPlugin


def gemini_options(placement_policy="cpu", **options):
    """Gemini's arguments, from those it took before 0.3.2. The placement "cpu" offloads everything."""
    renamed = {
        "device": "chunk_init_device",
        "search_range_mb": "search_range_m",
        "min_chunk_size_mb": "min_chunk_size_m",
    }
    options = {renamed.get(name, name): value for name, value in options.items() if value is not None}
    if placement_policy in ("cpu", "cuda"):
        share = 1.0 if placement_policy == "cpu" else 0.0
        return dict(options, placement_policy="static", offload_optim_frac=share, offload_param_frac=share)
    return dict(options, placement_policy=placement_policy)


def zero_plugin(model, stage, gemini_config=None, optim_config=None, initial_scale=2**16, **options):
    """The plugin for a ZeRO stage. Stages 1 and 2 train in the type that the model has."""
    options = {**(optim_config or {}), **options, "initial_scale": initial_scale}
    if stage == 3:
        return GeminiPlugin(**gemini_options(**(gemini_config or {})), **options)
    precision = {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(next(model.parameters()).dtype, "fp32")
    options["reduce_bucket_size_in_m"] = max(1, options.pop("reduce_bucket_size", 0) // 2**20)
    options.setdefault("overlap_communication", False)
    return LowLevelZeroPlugin(stage=stage, precision=precision, **options)
