"""Qwen3-MoE: a Qwen3 with experts, and no shared one."""

from .. import balancing, windows
from ..config_keys import ConfigKey, attention_bias, with_defaults
from ..family import EXPERTS_FIRST, Family
from . import llama, qwen2, qwen2_moe, qwen3

_SIZES = {**qwen2.SIZES, "layers": 24, "hidden": 2048, "ffn": 6144, "kv_heads": 4}

FAMILY = Family(
    "qwen3_moe",
    "Qwen3MoeForCausalLM",
    qwen3.FAMILY.fixed,
    keys=(
        *with_defaults(llama.keys(), **_SIZES),
        *attention_bias(False),
        *with_defaults(qwen2_moe.EXPERT_KEYS, experts=128, experts_per_token=8, expert_ffn=768),
        ConfigKey("router_normalized", "norm_topk_prob", False),
    ),
    parts=(*llama.ROPE, windows.SWITCHED, qwen2_moe.DENSE_LAYERS, balancing.POOLED),
    names=llama.NAMES | qwen2_moe.EXPERT_NAMES,
    order_in_5=EXPERTS_FIRST,
    small={**qwen3.FAMILY.small, **qwen2_moe.SMALL_EXPERTS},
    translated=True,
)
