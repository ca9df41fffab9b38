"""OLMoE: a Llama with experts in every layer, a norm across all queries and one across all keys."""

from ..config_keys import ConfigKey, attention_bias
from ..family import Family
from . import llama, qwen2_moe

FAMILY = Family(
    "olmoe",
    "OlmoeForCausalLM",
    {**llama.FIXED, "bias": False, "qk_norm": "all heads"},
    keys=(
        *llama.keys(norm_eps=1e-5),
        *attention_bias(False),
        ConfigKey("experts", "num_experts"),
        ConfigKey("experts_per_token", "num_experts_per_tok"),
    ),
    names=llama.NAMES | qwen2_moe.EXPERT_NAMES,
    small={**llama.GROUPED_SMALL, "num_experts": 4, "num_experts_per_tok": 2},
)
