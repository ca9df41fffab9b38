"""Qwen2-MoE: a Qwen2 with experts, beside a shared one that has a gate of its own."""

from ..architecture import Architecture, ExpertLayers
from ..config_keys import ConfigKey, ModelConfig, size_in
from ..family import Family
from . import llama

EXPERT_KEYS = (
    ConfigKey("experts", "num_experts"),
    ConfigKey("experts_per_token", "num_experts_per_tok"),
    ConfigKey("expert_ffn", "moe_intermediate_size"),
)
EXPERT_NAMES = {"router": f"{llama.LAYER}.mlp.gate", **llama.mlp_names("expert", "mlp.experts.*")}
SMALL_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}


def read_expert_layers(model: Architecture, config: ModelConfig) -> Architecture:
    step, listed = size_in(config, "decoder_sparse_step") or 1, config.get("mlp_only_layers")
    dense = [layer for layer in listed if isinstance(layer, int)] if isinstance(listed, list) else []
    return model._replace(expert_layers=ExpertLayers(first=step - 1, every=step, without=frozenset(dense)))


FAMILY = Family(
    "qwen2_moe",
    "Qwen2MoeForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": True, "shared_gate": True},
    keys=(*llama.keys(), *EXPERT_KEYS, ConfigKey("shared_ffn", "shared_expert_intermediate_size")),
    refine=read_expert_layers,
    names={
        **llama.NAMES,
        **EXPERT_NAMES,
        **llama.mlp_names("shared_expert", "mlp.shared_expert"),
        "shared_gate": f"{llama.LAYER}.mlp.shared_expert_gate",
    },
    small={**llama.GROUPED_SMALL, **SMALL_EXPERTS, "shared_expert_intermediate_size": 40},
)
