"""Qwen3: a Llama with a norm on each head's query and key."""

from ..config_keys import attention_bias, with_defaults
from ..family import Family
from . import llama, qwen2

FAMILY = Family(
    "qwen3",
    "Qwen3ForCausalLM",
    {**llama.FIXED, "bias": False, "qk_norm": "each head"},
    keys=(*with_defaults(llama.keys(head_size=128), **qwen2.SIZES), *attention_bias(False)),
    parts=qwen2.FAMILY.parts,
    names=llama.NAMES,
    small={**llama.GROUPED_SMALL, "head_dim": 12},
    translated=True,
)
