"""Where the names of older ColossalAI releases are now. The table of each release's names decides."""

from __future__ import annotations

from functools import cache

from cfgx.frameworks.colossalai import NAME
from cfgx.schemas import colossalai_names
from cfgx.schemas.releases import latest

LEGACY = f"{NAME}.legacy"
ACCELERATOR = f"{NAME}.accelerator.get_accelerator"
GONE = ""
# Those that are still there no longer do what they did.
_REMOVED = """
    gemini nn.parallel.ZeroDDP nn.parallel.data_parallel.ZeroDDP zero.ZeroDDP zero.gemini.ZeroDDP
    utils.model.colo_init_context
    zero.ColoInitContext zero.gemini.ColoInitContext zero.post_process_colo_init_ctx
    nn.optimizer.ColossalaiOptimizer nn.optimizer.colossalai_optimizer nn.parallel.ColoDDP nn.parallel.layers
    nn.parallel.data_parallel tensor.ProcessGroup tensor.ComputePattern tensor.ComputeSpec tensor.ShardSpec
    tensor.ReplicaSpec tensor.ColoTensorSpec tensor.TensorSpec tensor.ParallelAction tensor.distspec
    tensor.DistSpecManager kernel.cuda_native kernel.op_builder kernel.MultiHeadAttention
    utils.cuda utils.device
"""
_RENAMED = {
    "utils.cuda.get_current_device": "utils.get_current_device",
    "utils.device.get_current_device": "utils.get_current_device",
    "nn.parallel.GeminiDDP": "zero.GeminiDDP",
    "nn.parallel.gemini_parallel.GeminiDDP": "zero.GeminiDDP",
    "nn.parallel.zero_model_wrapper": "zero.zero_model_wrapper",
    "nn.parallel.zero_optim_wrapper": "zero.zero_optim_wrapper",
    "nn.parallel.utils.get_static_torch_model": "zero.get_static_torch_model",
    "nn.optimizer.gemini_optimizer.GeminiAdamOptimizer": "zero.GeminiAdamOptimizer",
    "nn.optimizer.zero_optimizer.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.zero_optimizer.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.gemini.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.sharded_optim.LowLevelZeroOptimizer": "zero.LowLevelZeroOptimizer",
    "zero.legacy": "legacy.zero",
    "kernel.LayerNorm": "nn.layer.layernorm.MixedFusedLayerNorm",
    "kernel.cuda_native.LayerNorm": "nn.layer.layernorm.MixedFusedLayerNorm",
    "kernel.cuda_native.layer_norm": "nn.layer.layernorm",
    "kernel.FusedScaleMaskSoftmax": "nn.layer.scaled_softmax.FusedScaleMaskSoftmax",
    "kernel.cuda_native.FusedScaleMaskSoftmax": "nn.layer.scaled_softmax.FusedScaleMaskSoftmax",
    "kernel.cuda_native.scaled_softmax": "nn.layer.scaled_softmax",
    "utils.model.pipelinable": "legacy.pipeline.pipelinable",
    "utils.memory_utils.utils": "legacy.utils.memory",
    "utils.free_port": "testing.free_port",
    "initialize.initialize": "legacy.initialize",
    "initialize.get_default_parser": "legacy.get_default_parser",
}
_HOMES = dict.fromkeys(_REMOVED.split(), GONE) | _RENAMED
# In a dotted name these may also be packages.
_FUNCTIONS = {
    f"{NAME}.initialize": f"{LEGACY}.initialize",
    f"{NAME}.utils.checkpoint": f"{LEGACY}.utils.activation_checkpoint.checkpoint",
}
_DEVICE_MODULES = (f"{NAME}.utils", f"{NAME}.utils.cuda", f"{NAME}.utils.device")
_SAME_METHODS = """
    Event Stream autocast current_device current_stream default_stream device_count empty_cache
    get_device_capability get_device_name get_device_properties get_rng_state get_rng_state_all initial_seed
    manual_seed manual_seed_all max_memory_allocated max_memory_reserved memory_allocated memory_reserved
    memory_snapshot memory_stats memory_summary reset_max_memory_allocated reset_max_memory_cached
    reset_peak_memory_stats seed seed_all set_device set_per_process_memory_fraction set_rng_state
    set_rng_state_all set_stream stream synchronize utilization
"""
DEVICE_METHODS = {name: name for name in _SAME_METHODS.split()} | {"set_to_cuda": "set_to_device"}


@cache
def current(qualified: str) -> str:
    """Today's name for one of any release; GONE if nothing does its work now.

    A device function is given as `ACCELERATOR.method`. A name that no release has may be a fork's, and stays.
    """
    package, *parts = qualified.split(".")
    owner, _, last = qualified.rpartition(".")
    if package != NAME:
        return qualified
    if qualified in _FUNCTIONS:
        return _FUNCTIONS[qualified]
    if owner in _DEVICE_MODULES and last in DEVICE_METHODS:
        return f"{ACCELERATOR}.{DEVICE_METHODS[last]}"
    for length in range(len(parts), 0, -1):
        home = _HOMES.get(".".join(parts[:length]))
        if home is not None:
            new = ".".join((NAME, home, *parts[length:]))
            return new if home and _exists(new, latest(NAME)) else GONE
    for new in (qualified, ".".join((LEGACY, *parts))):
        if _exists(new, latest(NAME)):
            return new
    if _exists(qualified, None):
        return GONE
    # These took torch's losses by a star import, which the table does not follow.
    is_torchs = owner in (f"{NAME}.nn", f"{NAME}.nn.loss") and last.endswith("Loss")
    return f"torch.nn.{last}" if is_torchs else qualified


def _exists(qualified: str, release: str | None) -> bool:
    """In that release, or in any. What lies inside a module's member is not looked at."""
    if not colossalai_names.is_described(qualified):
        return True
    module, member = qualified, "*"
    while not colossalai_names.is_module(module, release):
        module, _, member = module.rpartition(".")
    inner = f"{module}.{member}"
    if member == "*" or (member.startswith("_") and not colossalai_names.is_module(inner)):
        return module != LEGACY or member == "*"
    having = colossalai_names.having(inner)
    return release in having if release else bool(having)


def needs_gpc(name: str) -> bool:
    """Whether something, by today's name, may rely on what the legacy launch sets up."""
    free = ("amp.AMP_TYPE", "amp.amp_type", "registry", "zero.shard_utils")
    return name.startswith(LEGACY) and not name.removeprefix(f"{LEGACY}.").startswith(free)
