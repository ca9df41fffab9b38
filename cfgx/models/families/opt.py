"""OPT: a GPT with learned positions. The 350M model has a narrower embedding, and no final norm."""

from ..config_keys import ConfigKey, tied
from ..family import Family, under

FAMILY = Family(
    "opt",
    "OPTForCausalLM",
    {"positions": "learned", "position_offset": 2},
    keys=(
        ConfigKey("layers", "num_hidden_layers"),
        ConfigKey("hidden", "hidden_size"),
        ConfigKey("heads", "num_attention_heads"),
        ConfigKey("ffn", "ffn_dim"),
        ConfigKey("max_positions", "max_position_embeddings", 2048),
        ConfigKey("vocab", "vocab_size"),
        ConfigKey("embedding_size", "word_embed_proj_dim"),
        ConfigKey("final_norm", "do_layer_norm_before", True),
        ConfigKey("bias", "enable_bias", True),
        ConfigKey("qkv_bias", "enable_bias", True),
        tied(True),
    ),
    names={
        **under(
            "model.decoder",
            {
                "embedding": "embed_tokens",
                "embedding_in": "project_in",
                "positions": "embed_positions",
                "final_norm": "final_layer_norm",
                "embedding_out": "project_out",
            },
        ),
        **under(
            "model.decoder.layers.*",
            {
                "attention_norm": "self_attn_layer_norm",
                "attention.query": "self_attn.q_proj",
                "attention.key": "self_attn.k_proj",
                "attention.value": "self_attn.v_proj",
                "attention.output": "self_attn.out_proj",
                "mlp_norm": "final_layer_norm",
                "mlp.in": "fc1",
                "mlp.down": "fc2",
            },
        ),
        "head": "lm_head",
    },
    order="""
        model lm_head decoder embed_tokens embed_positions project_out project_in self_attn
        self_attn_layer_norm fc1 fc2 final_layer_norm layers k_proj v_proj q_proj out_proj
    """,
    small={
        "vocab_size": 128,
        "hidden_size": 32,
        "ffn_dim": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "max_position_embeddings": 16,
    },
)
