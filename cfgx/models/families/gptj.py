"""GPT-J: attention without biases and the MLP side by side after one LayerNorm, and a head with a bias."""

from ..config_keys import ConfigKey, tied
from ..family import Family, under
from . import gpt2

FAMILY = Family(
    "gptj",
    "GPTJForCausalLM",
    {"positions": "rope", "layer_norms": 1, "qkv_bias": False, "output_bias": False, "head_bias": True},
    keys=(
        ConfigKey("layers", "n_layer"),
        ConfigKey("hidden", "n_embd"),
        ConfigKey("heads", "n_head"),
        ConfigKey("ffn", "n_inner", times_hidden=4),
        ConfigKey("vocab", "vocab_size"),
        tied(False),
    ),
    names={
        "embedding": "transformer.wte",
        **under(
            "transformer.h.*",
            {
                "attention_norm": "ln_1",
                "attention.query": "attn.q_proj",
                "attention.key": "attn.k_proj",
                "attention.value": "attn.v_proj",
                "attention.output": "attn.out_proj",
                "mlp.in": "mlp.fc_in",
                "mlp.down": "mlp.fc_out",
            },
        ),
        "final_norm": "transformer.ln_f",
        "head": "lm_head",
        "head_bias": "lm_head",
    },
    order="transformer lm_head wte h ln_f ln_1 attn mlp k_proj v_proj q_proj out_proj fc_in fc_out",
    small={**gpt2.FAMILY.small, "rotary_dim": 4},
)
