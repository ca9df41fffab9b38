"""The architecture that a config.json describes."""

from __future__ import annotations

from .architecture import Architecture
from .config_keys import SIZE_SPELLINGS, ConfigKey, ModelConfig, attention_bias, tied
from .families import family_named
from .family import Family


def read_architecture(config: ModelConfig) -> Architecture:
    """Of a multimodal model, that of its language model."""
    if isinstance(inner := config.get("text_config"), dict):
        config = inner
    if not config:
        return Architecture()
    model_type = config.get("model_type")
    family = family_named(model_type)
    model = family.read(config) if family else _guess(config)
    return model._replace(model_type="" if model_type is None else str(model_type))


def _guess(config: ModelConfig) -> Architecture:
    """A class of no family, by the keys that others use. With RMSNorm's epsilon it is taken for a Llama."""
    from .families import deepseek_v2, llama, t5

    keys = (
        *(ConfigKey(field, spellings[0]) for field, spellings in SIZE_SPELLINGS.items()),
        *(deepseek_v2.LATENT_KEYS if config.get("kv_lora_rank") else ()),
        ConfigKey("encoder_decoder", "is_encoder_decoder"),
        *attention_bias(None),
        tied(None),
    )
    like_llama = {**llama.FIXED, "tied": False, "bias": False, "qkv_bias": False}
    fixed = like_llama if "rms_norm_eps" in config else {}
    parts = (t5.GATE, deepseek_v2.shared_experts(default=0), deepseek_v2.first_dense_layers(default=0))
    model = Family("", "", fixed, keys, names={}, small={}, parts=parts).read(config)
    if config.get("multi_query") is True and config.get("new_decoder_architecture") is not True:
        model = model._replace(kv_heads=1)
    return model._replace(qk_norm="latent") if model.kv_rank else model
