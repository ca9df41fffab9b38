"""What differs between the releases of ColossalAI, under a Booster and under the legacy engine (gpc)."""

from __future__ import annotations

from cfgx.frameworks import torch
from cfgx.frameworks.behaviour import Behaviour

NAME = "colossalai"

LAUNCHERS = ("launch", "launch_from_torch", "launch_from_slurm", "launch_from_openmpi")
"""The functions that start the ranks, at the top level and in `colossalai.legacy`."""

# Launching, and where modules are

LAUNCH_TAKES_CONFIG = Behaviour(NAME, before="0.3.8")
"""`config` is the first argument of the top-level launch functions, and is required."""
LEGACY_PACKAGE = Behaviour(NAME, since="0.3.3")
"""The engine and `gpc` are in `colossalai.legacy`, and only that package's launch functions load a config."""
OLD_ZERO_IN_SUBPACKAGE = Behaviour(NAME, since="0.2.8", before=LEGACY_PACKAGE.since)
"""The engine's ZeRO is in `colossalai.zero.legacy`."""
WRAPPERS_IN_NN = Behaviour(NAME, since="0.1.0", until="0.2.8")
"""The ZeRO and Gemini wrappers can be imported from `colossalai.nn`."""
HAS_ACCELERATOR = Behaviour(NAME, since="0.3.5")
"""The device comes from `colossalai.accelerator`, and not from `colossalai.utils`."""
ASSUMED_ON_TORCH_2 = Behaviour(NAME, since="0.4.0")
"""A job that does not pin torch is taken to run on torch 2."""
ASSUMED_ON_LATEST_TORCH = Behaviour(NAME, since="0.5.0")
"""A job that does not pin torch is taken to run on the latest."""

# The Booster and its wrappers

AMP_WRAPS_DDP_MODEL = Behaviour(NAME, since="0.3.1")
"""With `mixed_precision="fp16"`, the DDP plugin does not recognise its own model in `no_sync`."""
WRAPPER_HIDES_MODEL_METHODS = Behaviour(NAME, since="0.3.2")
"""The model that `boost` returns passes on only the forward call."""
BUILDS_LAZILY = Behaviour(NAME, since="0.3.4")
"""`LazyInitContext` takes a stock Transformers model, and the plugins draw its weights as they split them."""
OPTIMIZER_REPORTS_NORM = Behaviour(NAME, since="0.4.7")
"""A boosted optimizer has `get_grad_norm`."""
LOW_LEVEL_ZERO_HAS_BF16 = Behaviour(NAME, since="0.3.1")
LOW_LEVEL_ZERO_CLIPS_ONLY_BY_L2 = Behaviour(NAME, since="0.3.2")

# Gemini

GEMINI_NEEDS_INIT_CONTEXT = Behaviour(NAME, since="0.1.12", until="0.2.8")
"""The model must be built under `ColoInitContext`."""
GEMINI_CHECKS_OPTIMIZER_CLASS = Behaviour(NAME, since="0.1.13")
"""It takes only ColossalAI's own Adam classes."""
GEMINI_SCALE_STARTS_HIGH = Behaviour(NAME, before="0.3.1")
"""The default `initial_scale` is 2**32, and not 2**16."""
GEMINI_PLACES_BY_DEVICE = Behaviour(NAME, since="0.1.0", until="0.3.1")
"""`placement_policy` may be "cpu" (the default), "cuda" or "const"."""
GEMINI_PLACES_STATICALLY = Behaviour(NAME, since="0.3.2")
"""`placement_policy="static"` (the default) and three fractions replace those."""
GEMINI_OPTIMIZER_RENAMED = Behaviour(NAME, since="0.3.2")
"""`ZeroOptimizer(clipping_norm=)` is `GeminiOptimizer(max_norm=)`."""
GEMINI_ACCUMULATES = Behaviour(NAME, since="0.3.4")
"""It takes `enable_gradient_accumulation`."""
GEMINI_REDUCES_ASYNCHRONOUSLY = Behaviour(NAME, since="0.3.8")
"""`enable_async_reduce` is on by default, which pins a copy of every shard in host memory."""
GEMINI_CHUNK_MANAGER_ACCUMULATES = Behaviour(NAME, since="0.3.8")
"""`accumulating_grads` is an attribute of the chunk manager, and not of the model."""
GEMINI_RENAMED_ARGUMENTS = {
    "search_range_mb": "search_range_m",
    "min_chunk_size_mb": "min_chunk_size_m",
    "device": "chunk_init_device",
}
"""Each old name and its successor. The key table says in which release."""

# The hybrid plugins

HYBRID_HAS_NO_SYNC = Behaviour(NAME, since="0.3.5")
HYBRID_ZERO_RUNS_ON_ONE_REPLICA = Behaviour(NAME, since="0.3.5")
"""ZeRO does not need a second data-parallel rank."""
HYBRID_CHECKS_PRECISION = Behaviour(NAME, since="0.3.6")
SEQUENCE_PARALLEL_HAS_OWN_RANKS = Behaviour(NAME, since="0.3.7")
"""Sequence parallelism can do without tensor parallelism."""
HAS_RING_ATTENTION = Behaviour(NAME, since="0.4.3")
PIPELINE_CHECKS_MICRO_BATCH_COUNT = Behaviour(NAME, since="0.3.5")
"""Training needs a micro-batch for each stage, and interleaving a multiple of the stages."""
PIPELINE_CHECKS_BATCH_SIZE = Behaviour(NAME, since="0.3.5")
"""Every training batch must have the size of the first."""
PIPELINE_HAS_ZERO_BUBBLE = Behaviour(NAME, since="0.4.7")
"""`pp_style` may be "zbv"."""
PIPELINE_SCHEDULE_RENAMED = Behaviour(NAME, since="0.4.7")
"""The plugin holds its pipeline schedule as `scheduler`, and not as `schedule`."""
HYBRID_PADS_VOCABULARY = Behaviour(NAME, since="0.4.3")
"""Both hybrid plugins take `make_vocab_size_divisible_by`."""
LATER_POLICIES = {
    "mistral": Behaviour(NAME, since="0.3.5"),
    "qwen2": Behaviour(NAME, since="0.3.8"),
    "mixtral": Behaviour(NAME, since="0.4.1"),
}
"""The model types whose policy the first hybrid plugin did not have."""
MOE_LOWERS_ZERO_STAGE = Behaviour(NAME, since="0.4.3")
"""The plugin replaces ZeRO-2, or overlapped communication, by ZeRO-1."""
MOE_FALLS_BACK_ON_DDP = Behaviour(NAME, since="0.4.3")
"""Without ZeRO or a pipeline it uses DDP, which cannot reduce split experts."""
MIXTRAL_REFUSES_SEQUENCE_WITH_PIPELINE = Behaviour(NAME, since="0.4.3")

# The warm-up and flat learning-rate schedulers

SCHEDULERS_CANNOT_RESUME = Behaviour(NAME, since="0.1.8", until="0.3.4")
"""Their own `state_dict()` raises, or loading leaves the phase after the warm-up at its start."""
SCHEDULERS_SAVE_ON_TORCH_2 = Behaviour(NAME, since="0.3.4")
SCHEDULERS_RESUME = Behaviour(NAME, since="0.3.5")

# The legacy engine

ENGINE_HAS_SCALER_PER_MODE = Behaviour(NAME, since="0.1.0")
"""The keys of `fp16` go to the loss scaler of its mode, which refuses the others."""
ENGINE_ZERO_HAS_TWO_SECTIONS = Behaviour(NAME, since="0.1.0")
"""`zero` holds `model_config` and `optimizer_config`."""
ENGINE_READS_NUM_MICRO_BATCHES = Behaviour(NAME, since="0.1.2")
ENGINE_TORCH_AMP_NEEDS_TORCH_1 = Behaviour(NAME, since="0.1.3")
ENGINE_ZERO_HAS_PLACEMENT_POLICY = Behaviour(NAME, since="0.1.3")
"""`tensor_placement_policy` replaces `offload_config` and `cpu_offload`."""
ENGINE_ZERO_IGNORES_UNKNOWN_MODEL_KEYS = Behaviour(NAME, since="0.1.8")
ENGINE_SCALER_CHECKS_RANGES = Behaviour(NAME, since="0.2.1")
ENGINE_INTERLEAVING_BROKEN = Behaviour(NAME, since="0.3.0")
"""The interleaved schedule imports a module that does not exist."""
ENGINE_ZERO_HAS_BF16 = Behaviour(NAME, since="0.3.1")
ENGINE_CLIPS_WRONGLY = Behaviour(NAME, since="0.3.3")
"""Except with `AMP_TYPE.NAIVE`, it clips at the wrong time, by the wrong norm, or not at all."""

USUAL_ENGINE_RELEASE = "0.2.5"
"""What an unpinned job is read as where it was written before the engine moved to `colossalai.legacy`."""
LAST_RELEASE_WITH_KEY = {
    "zero.level": "0.0.2",
    "zero.model_config.offload_config": "0.1.2",
    "zero.optimizer_config.cpu_offload": "0.1.2",
}
"""Keys of a gpc.config that date an unpinned job, oldest first."""


def chained_cosine_overshoots(release: str | None, torch_release: str | None) -> bool:
    """Whether a cosine behind a warm-up or a flat phase starts above the peak. A pin of torch decides it."""
    if torch_release is not None:
        return torch.CHAINED_COSINE_OVERSHOOTS.holds_in(torch_release)
    return ASSUMED_ON_LATEST_TORCH.holds_in(release)


REQUIRES = {
    "torch": ("2.2.0", "2.5.1"),
    "transformers": ("4.51.3", "4.51.3"),
    "peft": ("0.7.1", "0.13.2"),
    "diffusers": ("0.29.0", "0.29.0"),
}
"""The oldest and the newest release of each package that pip installs beside 0.5.0."""
