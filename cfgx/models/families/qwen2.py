"""Qwen2: a Llama with biases on its queries, keys and values only."""

from ..family import Family
from . import llama

FAMILY = Family(
    "qwen2",
    "Qwen2ForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": True},
    keys=llama.keys(),
    names=llama.NAMES,
    small=llama.GROUPED_SMALL,
    translated=True,
)
