"""Phi-1 and Phi-2: attention and the MLP side by side after one LayerNorm, and a head with a bias."""

from ..config_keys import ConfigKey, tied, usual_keys
from ..family import Family, under
from . import llama

FAMILY = Family(
    "phi",
    "PhiForCausalLM",
    {"positions": "rope", "layer_norms": 1, "head_bias": True},
    keys=(
        *usual_keys(),
        ConfigKey("kv_heads", "num_key_value_heads"),
        ConfigKey("head_size", "head_dim"),
        tied(False),
    ),
    names={
        **llama.NAMES,
        **under(
            llama.LAYER, {"attention.output": "self_attn.dense", "mlp.in": "mlp.fc1", "mlp.down": "mlp.fc2"}
        ),
        "final_norm": "model.final_layernorm",
        "head_bias": "lm_head",
    },
    small=llama.GROUPED_SMALL,
)
