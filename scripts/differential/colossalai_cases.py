"""Random Booster scripts: a plugin, an optimizer, `boost`, and perhaps a call that not every plugin has."""

from __future__ import annotations

from random import Random
from typing import Any

from scripts.differential.harness import Case, Suite

Choices = dict[str, tuple[list[Any], list[Any]]]
"""For each argument, the usual values and the odd ones. Odd is not always wrong."""

_ON: tuple[list[Any], list[Any]] = ([True, False], [])
_SCALER: Choices = {
    "precision": (["fp16", "bf16"], ["fp32", "half", "float16"]),
    "initial_scale": ([2**8, 2**16, 2**20], [0, 0.5, 2**40]),
    "min_scale": ([1, 4], [2**18, 0, -1]),
    "max_scale": ([2**32, 2**34], [2**10, 2**24]),
    "growth_factor": ([2, 4], [1, 0.5]),
    "backoff_factor": ([0.5, 0.25], [1, 0, 2]),
    "growth_interval": ([100, 2000], []),
    "hysteresis": ([1, 2], [0, -1]),
    "max_norm": ([0, 1.0], []),
}
_HYBRID: Choices = _SCALER | {
    "zero_stage": ([0, 1, 1], [2, 2, 3]),
    "cpu_offload": _ON,
    "overlap_communication": _ON,
    "parallel_output": _ON,
    "enable_metadata_cache": _ON,
    "zero_bucket_size_in_m": ([1, 12], []),
    "pp_style": (["1f1b"], ["interleaved", "zbv", "gpipe"]),
    "num_model_chunks": ([1], [2]),
    "num_layers_per_stage": ([None], [[4, 4], [2, 2, 2, 2]]),
    "sp_size": ([None, 1], [2]),
    "sequence_parallelism_mode": ([None], ["ring", "ulysses"]),
    "enable_sequence_parallelism": ([False], [True]),
}
_PLUGINS: dict[str, Choices] = {
    "TorchDDPPlugin": {"find_unused_parameters": _ON, "bucket_cap_mb": ([10, 25], []), "static_graph": _ON},
    "LowLevelZeroPlugin": _SCALER
    | {
        "stage": ([1, 2], [0, 3]),
        "norm_type": ([2.0, 2], [1.0]),
        "extra_dp_size": ([1, 2], [3, 4, 8]),
        "reduce_bucket_size_in_m": ([1, 12], []),
    }
    | dict.fromkeys(("cpu_offload", "master_weights", "overlap_communication", "cast_inputs"), _ON),
    "GeminiPlugin": _SCALER
    | {
        "placement_policy": (["static", "auto"], ["cpu", "cuda", "const", "none"]),
        "norm_type": ([2.0], [1.0]),
        "gpu_margin_mem_ratio": ([0.0, 0.5], [1.5, -1]),
        "extra_dp_size": ([1, 2], [3, 4]),
        "tp_size": ([1, 1, 2], [3, 4, 0]),
    }
    | dict.fromkeys(("shard_param_frac", "offload_optim_frac", "offload_param_frac"), ([0.0, 0.5, 1.0], []))
    | dict.fromkeys(("enable_gradient_accumulation", "master_weights", "pin_memory"), _ON),
    "HybridParallelPlugin": _HYBRID | {"dp_outside": _ON},
    "MoeHybridParallelPlugin": _HYBRID,
}
_STRAYS = {
    "stage": 1, "zero_stage": 1, "search_range_mb": 32, "device": "cpu", "enable_sequence_overlap": False,
    "max_nrom": 1.0, "cpu_offload": True, "precision": "bf16", "verbose": False, "tp_size": 1,
}  # fmt: skip
_OPTIMIZERS = ["torch.optim.AdamW", "torch.optim.SGD", "HybridAdam", "CPUAdam", "FusedAdam"]
_HEAD = """\
import colossalai
import torch
import transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import {plugin}
from colossalai.nn.optimizer import CPUAdam, FusedAdam, HybridAdam
"""
_IMPORTS = [
    "from colossalai.cluster import DistCoordinator", "from colossalai.lazy import LazyInitContext",
    "from colossalai.utils import get_current_device", "from colossalai.legacy.core import global_context",
    "from colossalai.core import global_context", "from colossalai.zero import ColoInitContext",
    "from colossalai.utils import get_dataloader", "from colossalai.nn import CosineAnnealingWarmupLR",
    "import colossalai.trainer", "from colossalai.context import Config",
    "from colossalai.zero import GeminiDDP",
]  # fmt: skip


def pick(rng: Random, choices: Choices, share: float, oddness: float) -> dict[str, Any]:
    return {
        name: rng.choice(odd if odd and rng.random() < oddness else usual)
        for name, (usual, odd) in choices.items()
        if rng.random() < share
    }


def spell(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def _layout(rng: Random, plugin: str, odd: bool) -> dict[str, Any]:
    layout: dict[str, Any] = {"tp_size": rng.choice([1, 1, 2, 4]), "pp_size": rng.choice([1, 1, 2, 2, 4])}
    if plugin.startswith("Moe"):
        layout |= {"ep_size": rng.choice([1, 2, 2, 4]), "zero_stage": rng.choice([1, 1, 1, 0, 2])}
    if layout["pp_size"] > 1:
        splits = [{"num_microbatches": rng.choice([4, 8])}, {"microbatch_size": rng.choice([1, 2])}]
        others = [
            {},
            {"num_microbatches": rng.choice([1, 2, 3, 6]), "microbatch_size": rng.choice([None, 4])},
        ]
        layout |= rng.choice(splits + others * odd)
        layout |= {"pp_style": "interleaved", "num_model_chunks": 2} if rng.random() < 0.2 else {}
    if rng.random() < 0.25:
        mode = rng.choice(["split_gather", "ring", "all_to_all", "all_to_all", "ring_attn", None])
        layout |= {"enable_sequence_parallelism": True, "sequence_parallelism_mode": mode}
        layout |= {"sp_size": rng.choice([1, 2])}
    return layout


def _model(plugin: str, arguments: dict[str, Any], rng: Random) -> str:
    if "Hybrid" not in plugin and arguments.get("tp_size", 1) == 1:
        return "torch.nn.Linear(8, 8)"
    kind, more = ("Mixtral", ", num_local_experts=4") if plugin.startswith("Moe") else ("Llama", "")
    heads = rng.choice([8] * 9 + [2])
    shape = f"64, 32, 32, num_hidden_layers=8, num_attention_heads={heads}, num_key_value_heads={heads}{more}"
    return f"transformers.{kind}ForCausalLM(transformers.{kind}Config({shape}))"


def generate(rng: Random) -> Case:
    plugin = rng.choice([*_PLUGINS, "HybridParallelPlugin", "GeminiPlugin", "LowLevelZeroPlugin"])
    odd = rng.random() < 0.6

    def rarely(usual: Any, *others: Any) -> Any:
        return rng.choice(others) if odd and rng.random() < 0.12 else usual

    arguments = pick(rng, _PLUGINS[plugin], 0.3, 0.3 * odd)
    if "Hybrid" in plugin:
        arguments = _layout(rng, plugin, odd) | arguments
    if plugin == "GeminiPlugin":  # the default chunks are a hundred megabytes
        arguments |= {"search_range_m": 0.01, "min_chunk_size_m": 0.01}
    arguments = rarely({}, *({name: value} for name, value in _STRAYS.items())) | arguments
    gemini = plugin == "GeminiPlugin"
    optimizer = rarely(rng.choice(_OPTIMIZERS[2 * gemini :]), *_OPTIMIZERS)
    piped = rarely(arguments.get("pp_size", 1) > 1, True)
    more = "" if "." in optimizer else rarely("", ", amsgrad=True", ", adam_w_mode=1")
    lines = [
        _HEAD.format(plugin=plugin) + rarely("", *_IMPORTS),
        f"colossalai.launch_from_torch({rarely('seed=1', 'config={}', '{}', '{}, seed=1', 'sed=1')})",
        f"options = dict({spell(arguments)})\nplugin = {plugin}(**options)"
        if rng.random() < 0.2
        else f"plugin = {plugin}({spell(arguments)})",
        f"booster = Booster(plugin=plugin, mixed_precision={rarely(None, 'fp16', 'bf16', 'fp8')!r})",
        f"model = {_model(plugin, arguments, rng)}",
        f"optimizer = {optimizer}(model.parameters(), lr=1e-3{more})",
        f"model, optimizer, {rarely('_, _, _', '*_', '_', '_, _')} = booster.boost(model, optimizer)",
    ]
    if rng.random() < 0.15:
        lines += ["with booster.no_sync(model, optimizer):", "    pass"]
    if piped:
        data = '[{"input_ids": torch.arange(8)}] * 1024'
        lines += [
            f"loader = plugin.prepare_dataloader({data}, batch_size={rarely(8, 4, 6, 12)}, drop_last=True)",
            "booster.execute_pipeline(iter(loader), model, lambda output, batch: output.loss, optimizer)",
        ]
    return Case({"train.py": "\n".join(lines) + "\n"}, rarely(rng.choice([16, 32]), 1, 2, 4, 6, 8, 12))


SUITE = Suite("colossalai", generate, "colossalai_oracle.py")
