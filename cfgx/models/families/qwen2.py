"""Qwen2: a Llama with biases on its queries, keys and values only."""

from .. import windows
from ..config_keys import with_defaults
from ..family import Family
from . import llama

SIZES = {**llama.SIZES_7B, "ffn": 22016, "kv_heads": 32, "max_positions": 32768, "vocab": 151_936}

FAMILY = Family(
    "qwen2",
    "Qwen2ForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": True},
    keys=with_defaults(llama.keys(), **SIZES),
    parts=(*llama.ROPE, windows.BY_LAYER),
    neutral={"use_mrope": False},
    names=llama.NAMES,
    small=llama.GROUPED_SMALL,
    translated=True,
)
