"""GPT-NeoX and Pythia: a GPT with rotary positions, and queries, keys and values in one matrix."""

from ..config_keys import attention_bias, tied, usual_keys
from ..family import SMALL, Family, under

FAMILY = Family(
    "gpt_neox",
    "GPTNeoXForCausalLM",
    {"positions": "rope"},
    keys=(*usual_keys(), *attention_bias(True), tied(False)),
    names={
        "embedding": "gpt_neox.embed_in",
        **under(
            "gpt_neox.layers.*",
            {
                "attention_norm": "input_layernorm",
                "attention.query": "attention.query_key_value",
                "attention.key": "attention.query_key_value",
                "attention.value": "attention.query_key_value",
                "attention.output": "attention.dense",
                "mlp_norm": "post_attention_layernorm",
                "mlp.in": "mlp.dense_h_to_4h",
                "mlp.down": "mlp.dense_4h_to_h",
            },
        ),
        "final_norm": "gpt_neox.final_layer_norm",
        "head": "embed_out",
    },
    fused_by_head=True,
    renamed_in_5=(("embed_out", "lm_head"),),
    small=SMALL,
)
