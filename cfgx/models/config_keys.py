"""The keys of a Transformers config.json that hold a model's sizes and traits."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .architecture import Architecture

ModelConfig = Mapping[str, Any]
Traits = Mapping[str, Any]
"""A model's values, by the fields of the Plan's `model` section."""

# Transformers takes several of these for one another, and published configs use them all.
SIZE_SPELLINGS = {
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
    "decoder_layers": ("num_decoder_layers", "decoder_layers"),
}


class ConfigKey(NamedTuple):
    """Where a family's config holds one field of the Architecture or of the Plan's `model` section."""

    field: str
    key: str
    default: object = None
    """The class's own, where the config lacks the key."""
    also: tuple[str, ...] = ()
    """Other spellings, which are read and not written."""
    times_hidden: int = 0
    """The default, where it is a multiple of the hidden size."""


class ConfigPart(NamedTuple):
    """Keys that hold a trait together, or in another form than the Plan's."""

    keys: tuple[str, ...]
    read: Callable[[ModelConfig, Traits], dict[str, Any]]
    """Is given the traits so far, and returns none that is off. Raises ValueError for what it cannot read."""
    write: Callable[[Traits], dict[str, Any]] = lambda _: {}
    """Returns the nearest that the keys can state."""


def with_defaults(keys: Iterable[ConfigKey], **defaults: object) -> tuple[ConfigKey, ...]:
    """The same keys, in a class that has other defaults for these fields."""
    return tuple(key._replace(default=defaults.get(key.field, key.default)) for key in keys)


def usual_keys(max_positions: int | None = None) -> tuple[ConfigKey, ...]:
    """Those that most classes spell alike. `max_positions` is the class's default."""
    return (
        ConfigKey("layers", "num_hidden_layers"),
        ConfigKey("hidden", "hidden_size"),
        ConfigKey("heads", "num_attention_heads"),
        ConfigKey("ffn", "intermediate_size"),
        ConfigKey("max_positions", "max_position_embeddings", max_positions),
        ConfigKey("vocab", "vocab_size"),
        ConfigKey("init_std", "initializer_range", 0.02),
    )


def attention_bias(default: bool | None) -> tuple[ConfigKey, ...]:
    """One key for the biases of all four of attention's projections."""
    return (
        ConfigKey("qkv_bias", "attention_bias", default),
        ConfigKey("output_bias", "attention_bias", default),
    )


def tied(default: bool | None) -> ConfigKey:
    return ConfigKey("tied", "tie_word_embeddings", default)


def size_in(config: ModelConfig, *keys: str) -> int:
    """The first of these keys' values that can be a size, or 0."""
    sizes = (config.get(key) for key in keys)
    return next((size for size in sizes if type(size) is int and 0 < size < 2**31), 0)


def number_in(config: ModelConfig, key: str, default: float | None = None) -> float:
    value = default if config.get(key) is None else config[key]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{key} is not a number")
    return value


def tidy(number: float) -> float:
    """Without the rounding error of the arithmetic that gave it."""
    return float(f"{number:.12g}")


def read_keys(config: ModelConfig, keys: Iterable[ConfigKey], fixed: Mapping[str, object]) -> Architecture:
    """A value of the wrong type counts as not stated."""
    values: dict[str, Any] = {field: fixed[field] for field in Architecture._fields if field in fixed}
    for each in keys:
        if each.field not in Architecture._fields:
            continue
        if type(Architecture._field_defaults[each.field]) is int:
            size = size_in(config, each.key, *SIZE_SPELLINGS.get(each.field, ()))
            value = size if size or each.key in config else each.default
        else:
            value = config[each.key] if isinstance(config.get(each.key), bool) else each.default
        if value is not None and (value or isinstance(value, bool)):
            values[each.field] = value
    return Architecture(**values)
