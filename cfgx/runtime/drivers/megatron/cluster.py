"""A pretend cluster for Megatron's validation: the job's world size, a GPU, and Transformer Engine.

A job must not be refused for what only this machine lacks. The verdict names the answers that Megatron
asked for.
"""

import contextlib
import importlib.util
import math
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from megatron.core import utils
from megatron.core.models.common.embeddings import rope_utils
from megatron.core.transformer.moe import moe_utils
from megatron.training import utils as training_utils
from packaging.version import Version

from .. import verdict
from . import flags as command_line
from .flags import Flag

CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_HOPPER, _BLACKWELL = 9, 10

# Validation would open these files, or import this code, and they live on the cluster.
_CLUSTER_RESOURCES = frozenset(
    {
        "enable_msc",
        "heterogeneous_layers_config_path",
        "non_persistent_ckpt_type",
        "result_rejected_tracker_filename",
        "spec",
        "te_precision_config_file",
        "use_checkpoint_args",
    }
)


def complete(flags: list[Flag]) -> list[str]:
    """The job's command line without the cluster's files, and with a small shape where it states none."""
    absent = [
        flag
        for flag in flags
        if flag.dest in _CLUSTER_RESOURCES or (flag.dest == "attention_backend" and flag.value == "local")
    ]
    if absent:
        verdict.note(
            f"Megatron validated the job without {command_line.names(absent)}, which need the cluster."
        )
    shape = missing_shape(flags)
    if shape:
        verdict.note(f"Megatron validated a small shape where the job states none: {' '.join(shape)}.")
    return command_line.join(flag for flag in flags if flag not in absent) + shape


def smallest_world(flags: list[Flag]) -> int:
    def size(kind: str, default: int = 1) -> int:
        return command_line.integer(flags, f"{kind}_parallel_size", default)

    tensor = size("tensor_model")
    experts = size("expert_model") * size("expert_tensor", tensor)
    return size("pipeline_model") * math.lcm(tensor * size("context"), experts)


def missing_shape(flags: list[Flag]) -> list[str]:
    stated = {flag.dest for flag in flags}

    def size(dest: str, default: int = 1) -> int:
        return command_line.integer(flags, dest, default)

    tensor, stages = size("tensor_model_parallel_size"), size("pipeline_model_parallel_size")
    chunks = size("num_virtual_stages_per_pipeline_rank", 2) * size("num_layers_per_virtual_pipeline_stage")
    ends = [dest for dest in stated if dest.startswith("decoder_") and dest.endswith("_pipeline_num_layers")]
    layers = (stages - len(ends)) * chunks * size("recompute_num_layers") + sum(map(size, ends))
    layers -= len(stated & {"account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split"})
    heads = size("num_attention_heads", math.lcm(tensor, size("num_query_groups")))
    length = size("seq_length", size("encoder_seq_length", 0))
    length = length or size("max_position_embeddings", 128 * tensor * size("context_parallel_size"))
    wanted = [
        ("--num-layers", layers, {"num_layers", "encoder_num_layers", "hybrid_layer_pattern"}),
        ("--num-attention-heads", heads, {"num_attention_heads"}),
        ("--hidden-size", 192 * heads, {"hidden_size"}),
        ("--seq-length", length, {"seq_length", "encoder_seq_length"}),
        ("--max-position-embeddings", max(length, size("decoder_seq_length")), {"max_position_embeddings"}),
    ]
    if "group_query_attention" in stated:
        wanted.append(("--num-query-groups", heads, {"num_query_groups"}))
    if "pad_vocab_size" in stated:
        wanted.append(("--vocab-size", 128 * tensor, {"vocab_size", "padded_vocab_size"}))
    return [word for name, value, dests in wanted if not dests & stated for word in (name, str(value))]


@contextlib.contextmanager
def pretend(world_size: int) -> Iterator[None]:
    def gpu(*_device: object) -> Any:
        # Only GPUs before Blackwell need the variable, and it may also come from the container.
        major = _HOPPER if os.environ.get(CONNECTIONS) == "1" else _BLACKWELL
        verdict.note(f"Megatron's validation was told of a GPU of compute capability {major}.0.")
        return SimpleNamespace(major=major, minor=0)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, WORLD_SIZE=str(world_size), RANK="0"))
        for owner, name, answer in (
            (torch.distributed, "is_initialized", lambda: False),
            (torch.cuda, "get_device_properties", gpu),
            (torch.cuda, "get_device_capability", lambda *_device: (gpu().major, 0)),
            (training_utils, "has_nvrx_checkpointing_async_support", lambda: True),
        ):
            stack.enter_context(mock.patch.object(owner, name, answer))
        if importlib.util.find_spec("transformer_engine") is None:
            _pretend_transformer_engine(stack)
        yield


def _pretend_transformer_engine(stack: contextlib.ExitStack) -> None:
    def version() -> Version:
        verdict.note("Megatron's validation was told that a recent Transformer Engine is installed.")
        return Version("99")

    class Optimizers:
        """Stands in for Transformer Engine's module of that name."""

        @property
        def FusedAdam(self) -> Any:
            version()
            return lambda master_weight_dtype, exp_avg_dtype, exp_avg_sq_dtype, use_decoupled_grad: None

    stack.enter_context(mock.patch.object(utils, "get_te_version", version))
    for module in (rope_utils, moe_utils):  # validation only checks that these kernels are not None
        for name in [name for name, kernel in vars(module).items() if "fused_" in name and kernel is None]:
            stack.enter_context(mock.patch.object(module, name, version))
    optimizers = "transformer_engine.pytorch.optimizers"
    sys.modules[optimizers] = Optimizers()  # type: ignore[assignment]
    stack.callback(sys.modules.pop, optimizers)
