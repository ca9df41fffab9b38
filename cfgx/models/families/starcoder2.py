"""StarCoder2: grouped queries and rotary positions, with LayerNorm, biases and a plain MLP."""

from ..config_keys import ConfigKey, tied, usual_keys
from ..family import Family, under
from . import llama

FAMILY = Family(
    "starcoder2",
    "Starcoder2ForCausalLM",
    {"positions": "rope"},
    keys=(
        *usual_keys(),
        ConfigKey("kv_heads", "num_key_value_heads"),
        ConfigKey("head_size", "head_dim"),
        ConfigKey("bias", "use_bias", True),
        ConfigKey("qkv_bias", "use_bias", True),
        tied(True),
    ),
    names=llama.NAMES | under(llama.LAYER, {"mlp.in": "mlp.c_fc", "mlp.down": "mlp.c_proj"}),
    small=llama.GROUPED_SMALL,
)
