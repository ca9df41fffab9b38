"""Phi-3: a Llama with one matrix for queries, keys and values, and one for the MLP's two inputs."""

from ..family import Family, under
from . import llama

_FUSED = {
    "attention.query": "self_attn.qkv_proj",
    "attention.key": "self_attn.qkv_proj",
    "attention.value": "self_attn.qkv_proj",
    "mlp.gate": "mlp.gate_up_proj",
    "mlp.up": "mlp.gate_up_proj",
}

FAMILY = Family(
    "phi3",
    "Phi3ForCausalLM",
    {**llama.FIXED, "bias": False, "qkv_bias": False},
    keys=llama.keys(norm_eps=1e-5),
    names=llama.NAMES | under(llama.LAYER, _FUSED),
    small={**llama.GROUPED_SMALL, "pad_token_id": 0},
)
