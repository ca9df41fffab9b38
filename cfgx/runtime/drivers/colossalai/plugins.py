"""Building a job's plugin, at full size or in miniature."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from colossalai.booster.plugin import (
    GeminiPlugin,
    HybridParallelPlugin,
    LowLevelZeroPlugin,
    MoeHybridParallelPlugin,
    TorchDDPPlugin,
)
from colossalai.shardformer.policies.base_policy import Policy

from .. import clients, trainee, verdict
from ..colossalai_shared.sizes import chunks_that_fit
from ..protocol import CannotRun, Miniature

if TYPE_CHECKING:
    from cfgx.translator.driver_input import EncodedCall

PLUGINS = (TorchDDPPlugin, LowLevelZeroPlugin, GeminiPlugin, HybridParallelPlugin, MoeHybridParallelPlugin)
# These describe the user's own model or device, which the small model replaces.
_OF_THE_MODEL = (
    "custom_policy", "num_layers_per_stage", "gradient_checkpoint_config",
    "hidden_dim", "chunk_config_dict", "chunk_init_device", "memstats",
)  # fmt: skip
_ESSENTIAL = (
    "precision", "max_norm", "stage", "zero_stage", "cpu_offload", "enable_gradient_accumulation",
    "tp_size", "pp_size", "sp_size", "ep_size", "num_microbatches", "microbatch_size", "scheduler_nodes",
    "placement_policy", "shard_param_frac", "offload_optim_frac", "offload_param_frac",
)  # fmt: skip
_kept: list[Any] = []  # a plugin that is collected destroys its process groups


class UnsplitPolicy(Policy):
    """Lets a hybrid plugin stand in for one that takes any class."""

    def config_sanity_check(self) -> None:
        pass

    def module_policy(self) -> dict[Any, Any]:
        return {}

    def preprocess(self) -> Any:
        return self.model

    postprocess = preprocess


def arguments(encoded: EncodedCall) -> tuple[Any, dict[str, Any]]:
    """The class of an encoded plugin, and all of its arguments by name."""
    kind = clients.constructor(encoded["call"])
    if kind not in PLUGINS:
        raise CannotRun(f"cfgx does not run {kind.__name__}")
    given = inspect.signature(kind).bind(*encoded.get("args", []), **encoded.get("kwargs", {})).arguments
    if given.get("custom_policy") is not None and trainee.current().is_own:
        raise CannotRun("the script's custom_policy decides how its model is split, and is not executed")
    decoded = {}
    for name, value in given.items():
        try:
            if name not in _OF_THE_MODEL:
                decoded[name] = clients.decode(value)
        except CannotRun as error:
            if name in _ESSENTIAL:
                raise CannotRun(f"the plugin's {name}: {error}") from error
            verdict.gap(f"The plugin's {name} was left at its default: {error}.")
    return kind, decoded


def shrink(kind: Any, given: dict[str, Any], mini: Miniature) -> dict[str, Any]:
    """A plugin's arguments for the miniature's layout."""
    shrunk = dict(given)
    if shrunk.pop("extra_dp_size", 1) > 1:
        verdict.note("The miniature shards over all of its data ranks (extra_dp_size=1).")
    for name in ("use_fp8", "fp8_communication"):
        if shrunk.pop(name, False):
            verdict.gap(f"The miniature ran without {name}.")
    if mini.dtype == "fp32":
        shrunk.pop("communication_dtype", None)
    if issubclass(kind, GeminiPlugin | HybridParallelPlugin):
        shrunk["tp_size"] = mini.tensor
    if kind is MoeHybridParallelPlugin:
        shrunk["ep_size"] = min(given["ep_size"], mini.data)
    if issubclass(kind, HybridParallelPlugin):
        chunks = chunks_that_fit(given.get("num_model_chunks", 1), mini)
        if given.get("pp_style") == "zbv":
            verdict.gap("The miniature's pipeline was interleaved, not zero-bubble.")
        shrunk |= {"pp_size": mini.pipeline, "num_microbatches": mini.accumulation, "microbatch_size": None}
        shrunk |= {"num_model_chunks": chunks, "pp_style": "interleaved" if chunks > 1 else "1f1b"}
        if mini.tensor == 1 or given.get("sequence_parallelism_mode") not in ("split_gather", "ring"):
            if (given.get("sp_size") or 1) > 1:
                verdict.gap("The miniature ran without sequence parallelism.")
            shrunk |= {
                "enable_sequence_parallelism": False,
                "sequence_parallelism_mode": None,
                "sp_size": None,
            }
    return shrunk


def build(make: Callable[[str], Any], precision: str, mini: Miniature | None) -> Any:
    """The plugin that `make(precision)` gives, or in fp32 the nearest that ColossalAI allows."""
    wanted = mini.dtype if mini else precision
    try:
        plugin = make(wanted)
    except AssertionError:
        if wanted == precision or not isinstance(gemini := make(precision), GeminiPlugin):
            raise
        verdict.note("Gemini refuses fp32, so the fp32 run had sharding and offload off.")
        _kept.append(gemini)
        max_norm = gemini.optim_kwargs["max_norm"]
        policy = UnsplitPolicy() if gemini.tp_size == 1 else None
        return HybridParallelPlugin(
            gemini.tp_size, 1, precision=wanted, max_norm=max_norm, custom_policy=policy
        )
    is_refused = (
        isinstance(plugin, HybridParallelPlugin) and plugin.zero_stage and wanted == "fp32" != precision
    )
    if is_refused and (isinstance(plugin, MoeHybridParallelPlugin) or (mini and mini.is_hop)):
        # Split experts need ZeRO, as does a sharded load. Only an assertion on this name keeps it from fp32.
        plugin.precision = "float32"
    elif is_refused:
        verdict.note(
            "HybridParallelPlugin refuses ZeRO in fp32, so the fp32 run had sharding and offload off."
        )
        plugin.zero_stage = 0
    if isinstance(plugin, GeminiPlugin):
        _fit_gemini(plugin.gemini_config)
    return plugin


def _fit_gemini(config: dict[str, Any]) -> None:
    # One chunk of the usual size would hold the whole small model, and so never be released.
    small = trainee.current()
    size = small.vocab * small.hidden / 2**20
    config.update(
        min_chunk_size_m=size, search_range_m=size, hidden_dim=small.hidden**2, chunk_config_dict=None
    )
    if config["placement_policy"] == "auto" and not torch.cuda.is_available():
        verdict.gap("Gemini's automatic placement needs a GPU; it ran with everything offloaded.")
        config.update(placement_policy="static", shard_param_frac=1.0)
        config.update(offload_optim_frac=1.0, offload_param_frac=1.0)


def data_place(plugin: Any) -> tuple[int, int]:
    """This rank's place among the ranks that draw different samples, as the plugin's own loader has it."""
    if plugin is None:
        return dist.get_rank(), dist.get_world_size()
    sampler = plugin.prepare_dataloader([0], batch_size=1).sampler
    return sampler.rank, sampler.num_replicas


def tensor_rank(plugin: Any) -> int:
    group = getattr(plugin, "tp_group", None)
    return 0 if group is None else dist.get_rank(group)
