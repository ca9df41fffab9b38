"""Qwen3-MoE: a Qwen3 with experts, and no shared one."""

from ..config_keys import attention_bias
from ..family import Family
from . import llama, qwen2_moe, qwen3

FAMILY = Family(
    "qwen3_moe",
    "Qwen3MoeForCausalLM",
    qwen3.FAMILY.fixed,
    keys=(*llama.keys(), *attention_bias(False), *qwen2_moe.EXPERT_KEYS),
    refine=qwen2_moe.read_expert_layers,
    names=llama.NAMES | qwen2_moe.EXPERT_NAMES,
    small={**qwen3.FAMILY.small, **qwen2_moe.SMALL_EXPERTS},
)
