"""Mixtral: a Mistral with experts in every layer."""

from .. import balancing, windows
from ..config_keys import ConfigKey, with_defaults
from ..family import Family, under
from . import llama, mistral

_EXPERTS = {
    "router": "gate",
    "expert.gate": "experts.*.w1",
    "expert.up": "experts.*.w3",
    "expert.down": "experts.*.w2",
}

FAMILY = Family(
    "mixtral",
    "MixtralForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": False},
    keys=(
        ConfigKey("expert_ffn", "intermediate_size", mistral.SIZES["ffn"]),
        *with_defaults(llama.keys(norm_eps=1e-5, rope_base=1e6), **mistral.SIZES),
        ConfigKey("experts", "num_local_experts", 8),
        ConfigKey("experts_per_token", "num_experts_per_tok", 2),
    ),
    parts=(*llama.ROPE, windows.in_every_layer(None), balancing.POOLED),
    neutral={"router_jitter_noise": 0.0},
    names=llama.NAMES | under(f"{llama.LAYER}.block_sparse_moe", _EXPERTS),
    renamed_in_5=(("block_sparse_moe", "mlp"),),
    small={**llama.GROUPED_SMALL, "num_local_experts": 4, "num_experts_per_tok": 2},
    translated=True,
)
