"""What a Hugging Face config.json says of a model's size beyond the Plan's keys."""

from __future__ import annotations

from typing import Any

from cfgx.memory.shape import MOST_LAYERS, Shape
from cfgx.translator.reading import Reading

_NO_BIAS = {"qkv_bias": False, "out_bias": False, "mlp_bias": False}
_LLAMA = {"gated": True, "tied": False, "norm_vectors": 1, **_NO_BIAS}
_GEMMA = {**_LLAMA, "tied": True, "head_size": 256}
# What each class always does, or does unless its config says otherwise.
CLASSES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("phi3", "granite", "olmo2", "olmoe", "qwen3_moe", "deepseek_v2", "deepseek_v3"), _LLAMA),
    "qwen3": {**_LLAMA, "head_size": 128},
    "qwen2_moe": {**_LLAMA, "qkv_bias": True},
    "gemma": _GEMMA,
    "gemma2": {**_GEMMA, "norms": 4},
    # Gemma 3's published configs leave out what is the default.
    "gemma3_text": {**_GEMMA, "norms": 4, "heads": 8, "kv_heads": 4, "vocab": 262_208},
    "t5": {**_NO_BIAS, "norm_vectors": 1, "head_size": 64},
    "gpt_neox": {"tied": False},
    "gptj": {"tied": False, "norms": 1, "qkv_bias": False, "out_bias": False},
    "phi": {"tied": False, "norms": 1},
    "bloom": {},
    "opt": {},
    "starcoder2": {},
}
_SIZES = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads"),
    "head_size": ("head_dim", "d_kv"),
    "ffn": ("intermediate_size", "ffn_dim", "n_inner", "ffn_hidden_size", "d_ff"),
    "vocab": ("vocab_size", "padded_vocab_size"),
    "experts": ("num_experts", "n_routed_experts", "num_local_experts"),
    "experts_per_token": ("num_experts_per_tok",),
    "expert_ffn": ("moe_intermediate_size",),
    "shared_ffn": ("shared_expert_intermediate_size",),
}
Config = dict[str, Any]


def model_config(reading: Reading) -> Config:
    """The config.json that the job's model was read from, if there is one."""
    places = [s.position for s in reading.settings if s.name.startswith("config.json: ")]
    places += [found.position for found in reading.findings if found.code == "unknown-model"]
    source = next((reading.job.files.read(place.path) for place in places if place), None)
    if source is None:
        return {}
    from cfgx.syntax.hjson import loads

    config = loads(source.text, source.path)
    inner = config.get("text_config")
    return dict(inner if isinstance(inner, dict) else config)


def fields_of(config: Config) -> dict[str, Any]:
    """Fields of a Shape. A class that is not listed is taken for a Llama if it has RMSNorm's epsilon."""
    fields = dict(CLASSES.get(str(config.get("model_type")), _LLAMA if "rms_norm_eps" in config else {}))
    fields |= {name: size for name, keys in _SIZES.items() if (size := _size(config, *keys))}
    if config.get("multi_query") is True and config.get("new_decoder_architecture") is not True:
        fields["kv_heads"] = 1
    if isinstance(tied := config.get("tie_word_embeddings"), bool):
        fields["tied"] = tied
    return fields


def refine(shape: Shape, config: Config) -> Shape:
    """The parts that only some classes have."""
    kind = config.get("model_type")
    if isinstance(bias := config.get("attention_bias"), bool) and kind not in (
        "qwen2",
        "qwen2_moe",
        "mistral",
    ):
        shape = shape._replace(qkv_bias=bias, out_bias=bias)
    if kind in ("qwen3", "qwen3_moe", "gemma3_text"):
        shape = shape._replace(layer_extra=2 * shape.head_size)
    elif kind in ("olmo2", "olmoe"):
        shape = shape._replace(layer_extra=(shape.heads + shape.kv_heads) * shape.head_size)
    elif kind == "qwen2_moe":
        shape = shape._replace(layer_extra=shape.hidden)
    elif kind == "opt":
        shape = shape._replace(positions=_size(config, "max_position_embeddings") + 2)
    elif kind == "bloom":
        shape = shape._replace(outer_extra=2 * shape.hidden)
    elif kind in ("gptj", "phi"):
        shape = shape._replace(outer_extra=shape.vocab)
    if config.get("is_encoder_decoder") is True or kind == "t5":
        gated = shape.gated or str(config.get("feed_forward_proj")).startswith("gated")
        decoder = _size(config, "num_decoder_layers", "decoder_layers") or shape.layers
        shape = shape._replace(gated=gated).with_decoder(min(decoder, MOST_LAYERS))
    if kv_rank := _size(config, "kv_lora_rank"):
        q_rank, rotary, value = (
            _size(config, key) for key in ("q_lora_rank", "qk_rope_head_dim", "v_head_dim")
        )
        shape = shape._replace(
            latent=(q_rank, kv_rank, rotary, value), head_size=_size(config, "qk_nope_head_dim")
        )
    return shape._replace(
        shared_ffn=shape.shared_ffn or _size(config, "n_shared_experts") * shape.expert_ffn,
        dense_layers=frozenset(range(min(shape.layers, _size(config, "first_k_dense_replace")))),
    )


def _size(config: Config, *keys: str) -> int:
    sizes = (config.get(key) for key in keys)
    return next((size for size in sizes if type(size) is int and 0 < size < 2**31), 0)
