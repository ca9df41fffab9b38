"""GPT-NeoX and Pythia: a GPT with rotary positions, and queries, keys and values in one matrix."""

from .. import rope
from ..config_keys import ConfigKey, attention_bias, tied, usual_keys, with_defaults
from ..family import SMALL, Family, under

FAMILY = Family(
    "gpt_neox",
    "GPTNeoXForCausalLM",
    {"family": "gpt", "norm": "layernorm", "positions": "rope", "bias": True},
    keys=(
        *with_defaults(usual_keys(2048), layers=44, hidden=6144, heads=64, ffn=24576, vocab=50432),
        ConfigKey("activation", "hidden_act", "gelu"),
        ConfigKey("norm_eps", "layer_norm_eps", 1e-5),
        ConfigKey("parallel_residual", "use_parallel_residual", True),
        ConfigKey("rope_base", "rotary_emb_base", 1e4),
        ConfigKey("rope_fraction", "rotary_pct", 0.25),
        *attention_bias(True),
        tied(False),
        ConfigKey("hidden_dropout", "hidden_dropout", 0.0),
        ConfigKey("attention_dropout", "attention_dropout", 0.0),
    ),
    parts=(rope.base("rotary_emb_base"), rope.FRACTION, rope.scaling(is_partial=True)),
    ignored=("is_decoder", "attention_probs_dropout_prob", "hidden_dropout_prob"),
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
    order="""
        gpt_neox embed_out lm_head embed_in layers final_layer_norm input_layernorm post_attention_layernorm
        attention mlp query_key_value dense dense_h_to_4h dense_4h_to_h
    """,
    small=SMALL,
    translated=True,
)
