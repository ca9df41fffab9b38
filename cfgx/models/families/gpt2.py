"""GPT-2: LayerNorm, learned positions, biases everywhere, and queries, keys and values in one Conv1D."""

from typing import Any

from ..config_keys import ConfigKey, ConfigPart, ModelConfig, Traits, tied
from ..family import Family, under


def _read_embedding_dropout(config: ModelConfig, model: Traits) -> dict[str, Any]:
    rate = config.get("embd_pdrop", 0.1)
    return {} if rate == model.get("hidden_dropout") else {"embedding_dropout": rate}


FAMILY = Family(
    "gpt2",
    "GPT2LMHeadModel",
    {
        "family": "gpt",
        "norm": "layernorm",
        "positions": "learned",
        "bias": True,
        "qkv_bias": True,
        "output_init": "scaled",
    },
    keys=(
        ConfigKey("layers", "n_layer", 12),
        ConfigKey("hidden", "n_embd", 768),
        ConfigKey("heads", "n_head", 12),
        ConfigKey("ffn", "n_inner", times_hidden=4),
        ConfigKey("max_positions", "n_positions", 1024),
        ConfigKey("vocab", "vocab_size", 50257),
        ConfigKey("activation", "activation_function", "gelu_new"),
        ConfigKey("norm_eps", "layer_norm_epsilon", 1e-5),
        tied(True),
        ConfigKey("init_std", "initializer_range", 0.02),
        ConfigKey("hidden_dropout", "resid_pdrop", 0.1),
        ConfigKey("attention_dropout", "attn_pdrop", 0.1),
    ),
    parts=(
        ConfigPart(
            ("embd_pdrop",), _read_embedding_dropout, lambda model: {"embd_pdrop": model["embedding_dropout"]}
        ),
    ),
    neutral={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False},
    ignored=(
        "n_ctx",
        "n_special",
        "predict_special_tokens",
        "reorder_and_upcast_attn",
        "summary_activation",
        "summary_first_dropout",
        "summary_proj_to_labels",
        "summary_type",
        "summary_use_proj",
    ),
    names={
        "embedding": "transformer.wte",
        "positions": "transformer.wpe",
        **under(
            "transformer.h.*",
            {
                "attention_norm": "ln_1",
                "attention.query": "attn.c_attn",
                "attention.key": "attn.c_attn",
                "attention.value": "attn.c_attn",
                "attention.output": "attn.c_proj",
                "mlp_norm": "ln_2",
                "mlp.in": "mlp.c_fc",
                "mlp.down": "mlp.c_proj",
            },
        ),
        "final_norm": "transformer.ln_f",
        "head": "lm_head",
    },
    transposed=True,
    order="transformer lm_head wte wpe h ln_f ln_1 attn ln_2 mlp c_attn c_fc c_proj",
    small={"vocab_size": 128, "n_embd": 32, "n_inner": 64, "n_layer": 4, "n_head": 4, "n_positions": 16},
    translated=True,
)
