"""Llama: RMSNorm, rotary positions, grouped queries and a gated MLP. Most later decoders start from it."""

from .. import rope
from ..config_keys import ConfigKey, attention_bias, tied, usual_keys, with_defaults
from ..family import SMALL, Family, under

LAYER = "model.layers.*"

FIXED = {"family": "gpt", "norm": "rmsnorm", "positions": "rope", "hidden_dropout": 0.0, "gated": True}
ROPE = (rope.base(), rope.scaling())
SIZES_7B = {"layers": 32, "hidden": 4096, "heads": 32, "vocab": 32_000}
"""The defaults that most of these classes share."""


def keys(
    *,
    head_size: int | None = None,
    norm_eps: float = 1e-6,
    rope_base: float = 1e4,
    is_tied: bool = False,
) -> tuple[ConfigKey, ...]:
    """Those that classes like Llama share, with the defaults in which they differ."""
    return (
        *usual_keys(max_positions=2048),
        ConfigKey("kv_heads", "num_key_value_heads"),
        ConfigKey("head_size", "head_dim", head_size),
        ConfigKey("activation", "hidden_act", "silu"),
        ConfigKey("norm_eps", "rms_norm_eps", norm_eps),
        ConfigKey("rope_base", "rope_theta", rope_base),
        tied(is_tied),
        ConfigKey("attention_dropout", "attention_dropout", 0.0),
    )


def mlp_names(role: str, module: str) -> dict[str, str]:
    """Of a gated MLP at `module` in each layer."""
    return {f"{role}.{part}": f"{LAYER}.{module}.{part}_proj" for part in ("gate", "up", "down")}


NAMES = {
    "embedding": "model.embed_tokens",
    **under(
        LAYER,
        {
            "attention_norm": "input_layernorm",
            "attention.query": "self_attn.q_proj",
            "attention.key": "self_attn.k_proj",
            "attention.value": "self_attn.v_proj",
            "attention.output": "self_attn.o_proj",
            "attention.query_norm": "self_attn.q_norm",
            "attention.key_norm": "self_attn.k_norm",
            "mlp_norm": "post_attention_layernorm",
        },
    ),
    **mlp_names("mlp", "mlp"),
    "final_norm": "model.norm",
    "head": "lm_head",
}

GROUPED_SMALL = {**SMALL, "num_key_value_heads": 2}

FAMILY = Family(
    "llama",
    "LlamaForCausalLM",
    FIXED,
    keys=(
        *with_defaults(keys(), **SIZES_7B, ffn=11008),
        ConfigKey("bias", "mlp_bias", False),
        *attention_bias(False),
    ),
    parts=ROPE,
    names=NAMES,
    # The smoke run trains this model, so stored traces depend on each value.
    small={
        **SMALL,
        "num_key_value_heads": 4,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100.0,  # every frequency turns within 16 tokens, so no gradient is mere noise
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": False,
    },
    translated=True,
)
