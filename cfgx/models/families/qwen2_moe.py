"""Qwen2-MoE: a Qwen2 with experts, beside a shared one that has a gate of its own."""

from typing import Any

from ..architecture import MOST_LAYERS
from ..config_keys import ConfigKey, ConfigPart, ModelConfig, Traits, size_in
from ..family import Family
from . import llama

EXPERT_KEYS = (
    ConfigKey("experts", "num_experts", also=("num_local_experts",)),
    ConfigKey("experts_per_token", "num_experts_per_tok"),
    ConfigKey("expert_ffn", "moe_intermediate_size"),
)
EXPERT_NAMES = {"router": f"{llama.LAYER}.mlp.gate", **llama.mlp_names("expert", "mlp.experts.*")}
SMALL_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}


def _read_dense_layers(config: ModelConfig, model: Traits) -> dict[str, Any]:
    step, listed = size_in(config, "decoder_sparse_step") or 1, config.get("mlp_only_layers") or ()
    layers = range(min(model["layers"] or 0, MOST_LAYERS))
    dense = tuple(layer for layer in layers if (layer + 1) % step or layer in listed)
    return {"dense_layers": dense} if dense else {}


DENSE_LAYERS = ConfigPart(
    ("decoder_sparse_step", "mlp_only_layers"),
    _read_dense_layers,
    lambda model: {"decoder_sparse_step": 1, "mlp_only_layers": list(model["dense_layers"])},
)

FAMILY = Family(
    "qwen2_moe",
    "Qwen2MoeForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": True, "shared_gate": True},
    keys=(*llama.keys(), *EXPERT_KEYS, ConfigKey("shared_ffn", "shared_expert_intermediate_size")),
    parts=(DENSE_LAYERS,),
    names={
        **llama.NAMES,
        **EXPERT_NAMES,
        **llama.mlp_names("shared_expert", "mlp.shared_expert"),
        "shared_gate": f"{llama.LAYER}.mlp.shared_expert_gate",
    },
    small={**llama.GROUPED_SMALL, **SMALL_EXPERTS, "shared_expert_intermediate_size": 40},
)
