"""DeepSeek-V2: latent attention, some dense layers first, and then routed experts beside shared ones."""

from typing import Any

from ..architecture import MOST_LAYERS
from ..config_keys import ConfigKey, ConfigPart, ModelConfig, Traits, number_in
from ..family import EXPERTS_FIRST, SMALL, Family, under
from . import llama

_ATTENTION = {
    "attention.query_down": "q_a_proj",
    "attention.query_down_norm": "q_a_layernorm",
    "attention.query_up": "q_b_proj",
    "attention.kv_down": "kv_a_proj_with_mqa",
    "attention.kv_down_norm": "kv_a_layernorm",
    "attention.kv_up": "kv_b_proj",
}


LATENT_KEYS = (
    ConfigKey("query_rank", "q_lora_rank"),
    ConfigKey("kv_rank", "kv_lora_rank"),
    ConfigKey("head_size", "qk_nope_head_dim"),
    ConfigKey("rotary_size", "qk_rope_head_dim"),
    ConfigKey("value_size", "v_head_dim"),
)


def shared_experts(default: int) -> ConfigPart:
    def read(config: ModelConfig, model: Traits) -> dict[str, Any]:
        count = int(number_in(config, "n_shared_experts", default))
        return {"shared_ffn": count * (model["expert_ffn"] or model["ffn"])} if count > 0 else {}

    def write(model: Traits) -> dict[str, Any]:
        """The class always builds the shared network, so it cannot have none."""
        return {"n_shared_experts": max(1, model["shared_ffn"] // (model["expert_ffn"] or 1))}

    return ConfigPart(("n_shared_experts",), read, write)


def first_dense_layers(default: int) -> ConfigPart:
    def read(config: ModelConfig, model: Traits) -> dict[str, Any]:
        count = min(int(number_in(config, "first_k_dense_replace", default)), model["layers"] or 0)
        return {"dense_layers": tuple(range(min(count, MOST_LAYERS)))} if count > 0 else {}

    def write(model: Traits) -> dict[str, Any]:
        dense = len(model["dense_layers"]) if model["experts"] > 1 else model["layers"]
        return {"first_k_dense_replace": dense}

    return ConfigPart(("first_k_dense_replace",), read, write)


FAMILY = Family(
    "deepseek_v2",
    "DeepseekV2ForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": False, "qk_norm": "latent"},
    keys=(
        *filter(lambda key: key.field != "head_size", llama.keys()),
        *LATENT_KEYS,
        ConfigKey("experts", "n_routed_experts"),
        ConfigKey("experts_per_token", "num_experts_per_tok"),
        ConfigKey("expert_ffn", "moe_intermediate_size"),
    ),
    parts=(shared_experts(default=0), first_dense_layers(default=0)),
    names={
        **llama.NAMES,
        **under(f"{llama.LAYER}.self_attn", _ATTENTION),
        "router": f"{llama.LAYER}.mlp.gate",
        **llama.mlp_names("expert", "mlp.experts.*"),
        **llama.mlp_names("shared_expert", "mlp.shared_experts"),
    },
    order=EXPERTS_FIRST,
    small={
        **SMALL,
        "num_key_value_heads": 4,
        "q_lora_rank": 20,
        "kv_lora_rank": 12,
        "qk_nope_head_dim": 8,
        "qk_rope_head_dim": 4,
        "v_head_dim": 6,
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "n_shared_experts": 2,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 24,
        "n_group": 2,
        "topk_group": 1,
    },
)
