"""Qwen3: a Llama with a norm on each head's query and key."""

from ..config_keys import attention_bias
from ..family import Family
from . import llama

FAMILY = Family(
    "qwen3",
    "Qwen3ForCausalLM",
    {**llama.FIXED, "bias": False, "qk_norm": "each head"},
    keys=(*llama.keys(head_size=128), *attention_bias(False)),
    names=llama.NAMES,
    small={**llama.GROUPED_SMALL, "head_dim": 12},
)
