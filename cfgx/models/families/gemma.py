"""Gemma: a Llama with wide heads and a tied head."""

from ..config_keys import attention_bias
from ..family import Family
from . import llama

FAMILY = Family(
    "gemma",
    "GemmaForCausalLM",
    {**llama.FIXED, "bias": False},
    keys=(*llama.keys(head_size=256, is_tied=True), *attention_bias(False)),
    names=llama.NAMES,
    small={**llama.GROUPED_SMALL, "head_dim": 12},
)
