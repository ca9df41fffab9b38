"""T5: an encoder and a decoder without biases, each with a table of relative positions in its first layer."""

from ..config_keys import ConfigKey, ConfigPart, tied
from ..family import Family, under

GATE = ConfigPart(
    ("feed_forward_proj",),
    lambda config, _: {"gated": True} if str(config.get("feed_forward_proj")).startswith("gated") else {},
)


def _attention(role: str, place: int, module: str) -> dict[str, str]:
    letters = {"query": "q", "key": "k", "value": "v", "output": "o"}
    names = {f"{role}.{name}": f"{module}.{letter}" for name, letter in letters.items()}
    return under(f"layer.{place}", {**names, f"{role}_norm": "layer_norm"})


def _mlp(place: int) -> dict[str, str]:
    names = {
        "mlp.gate": "DenseReluDense.wi_0",
        "mlp.in": "DenseReluDense.wi",
        "mlp.up": "DenseReluDense.wi_1",
        "mlp.down": "DenseReluDense.wo",
        "mlp_norm": "layer_norm",
    }
    return under(f"layer.{place}", names)


_SELF_ATTENTION = {
    **_attention("attention", 0, "SelfAttention"),
    "relative_positions": "layer.0.SelfAttention.relative_attention_bias",
}
_DECODER_LAYER = _SELF_ATTENTION | _attention("cross_attention", 1, "EncDecAttention") | _mlp(2)

FAMILY = Family(
    "t5",
    "T5ForConditionalGeneration",
    {"encoder_decoder": True, "norm": "rmsnorm", "positions": "relative", "bias": False, "qkv_bias": False},
    keys=(
        ConfigKey("layers", "num_layers"),
        ConfigKey("decoder_layers", "num_decoder_layers"),
        ConfigKey("hidden", "d_model"),
        ConfigKey("heads", "num_heads"),
        ConfigKey("head_size", "d_kv", 64),
        ConfigKey("ffn", "d_ff"),
        ConfigKey("vocab", "vocab_size"),
        ConfigKey("relative_buckets", "relative_attention_num_buckets", 32),
        tied(True),
    ),
    parts=(GATE,),
    names={
        "embedding": "shared",
        **under("encoder.block.*", _SELF_ATTENTION | _mlp(1)),
        "encoder_norm": "encoder.final_layer_norm",
        **under("decoder.block.*", {f"decoder.{role}": name for role, name in _DECODER_LAYER.items()}),
        "final_norm": "decoder.final_layer_norm",
        "head": "lm_head",
    },
    order="""
        shared encoder decoder lm_head block final_layer_norm layer SelfAttention EncDecAttention
        DenseReluDense layer_norm q k v o relative_attention_bias wi wi_0 wi_1 wo
    """,
    small={
        "vocab_size": 128,
        "d_model": 32,
        "d_ff": 64,
        "d_kv": 12,
        "num_layers": 2,
        "num_decoder_layers": 3,
        "num_heads": 4,
    },
)
