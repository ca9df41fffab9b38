"""Gemma 2: a Gemma with a norm after each block as well as before it."""

from ..family import Family, under
from . import gemma, llama

_NORMS = {
    "attention_output_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_output_norm": "post_feedforward_layernorm",
}

FAMILY = Family(
    "gemma2",
    "Gemma2ForCausalLM",
    {**gemma.FAMILY.fixed, "layer_norms": 4},
    keys=gemma.FAMILY.keys,
    names=llama.NAMES | under(llama.LAYER, _NORMS),
    small=gemma.FAMILY.small,
)
