"""DeepSeek-V2: latent attention, some dense layers first, and then routed experts beside shared ones."""

from ..architecture import Architecture, ExpertLayers, LatentAttention
from ..config_keys import ConfigKey, ModelConfig, size_in
from ..family import SMALL, Family, under
from . import llama

_ATTENTION = {
    "attention.query_down": "q_a_proj",
    "attention.query_down_norm": "q_a_layernorm",
    "attention.query_up": "q_b_proj",
    "attention.kv_down": "kv_a_proj_with_mqa",
    "attention.kv_down_norm": "kv_a_layernorm",
    "attention.kv_up": "kv_b_proj",
}


def read_attention_and_experts(model: Architecture, config: ModelConfig) -> Architecture:
    latent = LatentAttention(
        query_rank=size_in(config, "q_lora_rank"),
        kv_rank=size_in(config, "kv_lora_rank"),
        plain_size=size_in(config, "qk_nope_head_dim"),
        rotary_size=size_in(config, "qk_rope_head_dim"),
        value_size=size_in(config, "v_head_dim"),
    )
    return model._replace(
        latent=latent if latent.kv_rank else None,
        shared_ffn=model.shared_ffn or size_in(config, "n_shared_experts") * (model.expert_ffn or model.ffn),
        expert_layers=ExpertLayers(first=size_in(config, "first_k_dense_replace")),
    )


FAMILY = Family(
    "deepseek_v2",
    "DeepseekV2ForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": False},
    keys=(
        *llama.keys(),
        ConfigKey("experts", "n_routed_experts"),
        ConfigKey("experts_per_token", "num_experts_per_tok"),
        ConfigKey("expert_ffn", "moe_intermediate_size"),
    ),
    refine=read_attention_and_experts,
    names={
        **llama.NAMES,
        **under(f"{llama.LAYER}.self_attn", _ATTENTION),
        "router": f"{llama.LAYER}.mlp.gate",
        **llama.mlp_names("expert", "mlp.experts.*"),
        **llama.mlp_names("shared_expert", "mlp.shared_experts"),
    },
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
