"""Mistral: a Llama that never has biases."""

from ..family import Family
from . import llama

FAMILY = Family(
    "mistral",
    "MistralForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": False},
    keys=llama.keys(),
    names=llama.NAMES,
    small={**llama.GROUPED_SMALL, "head_dim": 12},
    translated=True,
)
