"""Sliding-window attention in a config.json."""

from typing import Any

from .architecture import MOST_LAYERS
from .config_keys import ConfigPart, ModelConfig, Traits, number_in


def _window(config: ModelConfig, default: int | None) -> dict[str, Any]:
    window = config.get("sliding_window", default)
    return {} if window is None else {"window": window}


def in_every_layer(default: int | None) -> ConfigPart:
    return ConfigPart(
        ("sliding_window",),
        lambda config, _: _window(config, default),
        lambda model: {"sliding_window": model["window"] or None},
    )


def _read_switched(config: ModelConfig, _: Traits) -> dict[str, Any]:
    return _window(config, 4096) if config.get("use_sliding_window") else {}


def _read_by_layer(config: ModelConfig, model: Traits) -> dict[str, Any]:
    layers = range(min(model.get("layers") or 0, MOST_LAYERS))
    if kinds := config.get("layer_types"):
        if not set(kinds) <= {"full_attention", "sliding_attention"}:
            raise ValueError("a layer has a kind of attention that cfgx does not know")
        whole = tuple(layer for layer, kind in enumerate(kinds) if kind == "full_attention")
    else:
        whole = tuple(layer for layer in layers if layer < number_in(config, "max_window_layers", 28))
    window = _read_switched(config, model)
    if not window or (layers and len(whole) >= len(layers)):
        return {}
    return {**window, "unwindowed_layers": whole} if whole else window


def _write_switched(model: Traits) -> dict[str, Any]:
    """Transformers 4.51 masks every layer where `sliding_window` is set. So it is all layers, or null."""
    window = model["window"] or None
    return {"use_sliding_window": bool(window), "sliding_window": window, "max_window_layers": 0}


_KEYS = ("use_sliding_window", "sliding_window", "max_window_layers")
SWITCHED = ConfigPart(_KEYS, _read_switched, _write_switched)
BY_LAYER = ConfigPart((*_KEYS, "layer_types"), _read_by_layer, _write_switched)
