"""Mistral: a Llama that never has biases, and may have a sliding window."""

from .. import windows
from ..config_keys import with_defaults
from ..family import Family
from . import llama

SIZES = {**llama.SIZES_7B, "ffn": 14336, "kv_heads": 8, "max_positions": 131_072}

FAMILY = Family(
    "mistral",
    "MistralForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": False},
    keys=with_defaults(llama.keys(), **SIZES),
    parts=(*llama.ROPE, windows.in_every_layer(4096)),
    names=llama.NAMES,
    small={**llama.GROUPED_SMALL, "head_dim": 12},
    translated=True,
)
