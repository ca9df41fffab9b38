"""BLOOM: a GPT with ALiBi in place of positions, and a norm after the embedding."""

from ..config_keys import ConfigKey, tied
from ..family import Family, under

FAMILY = Family(
    "bloom",
    "BloomForCausalLM",
    {"positions": "alibi", "embedding_norm": True},
    keys=(
        ConfigKey("layers", "n_layer"),
        ConfigKey("hidden", "hidden_size"),
        ConfigKey("heads", "n_head"),
        ConfigKey("vocab", "vocab_size"),
        tied(True),
    ),
    names={
        "embedding": "transformer.word_embeddings",
        "embedding_norm": "transformer.word_embeddings_layernorm",
        **under(
            "transformer.h.*",
            {
                "attention_norm": "input_layernorm",
                "attention.query": "self_attention.query_key_value",
                "attention.key": "self_attention.query_key_value",
                "attention.value": "self_attention.query_key_value",
                "attention.output": "self_attention.dense",
                "mlp_norm": "post_attention_layernorm",
                "mlp.in": "mlp.dense_h_to_4h",
                "mlp.down": "mlp.dense_4h_to_h",
            },
        ),
        "final_norm": "transformer.ln_f",
        "head": "lm_head",
    },
    order="""
        transformer lm_head word_embeddings word_embeddings_layernorm h ln_f input_layernorm self_attention
        post_attention_layernorm mlp query_key_value dense dense_h_to_4h dense_4h_to_h
    """,
    small={"vocab_size": 128, "hidden_size": 32, "n_layer": 4, "n_head": 4},
)
