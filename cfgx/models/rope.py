"""Rotary positions in a config.json.

Transformers 4 has `rope_theta` and `rope_scaling`, and 5 has both inside `rope_parameters`. 5 also reads 4's
keys, so those are written.
"""

import math
from typing import Any

from .config_keys import ConfigPart, ModelConfig, Traits, number_in, tidy

_SCALING_KEYS = ("rope_scaling", "rope_parameters")
_COMMON = {"rope_type", "type", "rope_theta", "partial_rotary_factor", "factor"}
_ORIGINAL = "original_max_position_embeddings"
_KEYS_OF_KIND = {
    "default": set(),
    "linear": {_ORIGINAL},
    "llama3": {_ORIGINAL, "low_freq_factor", "high_freq_factor"},
    "yarn": {_ORIGINAL, "beta_slow", "beta_fast", "attention_factor", "mscale", "mscale_all_dim", "truncate"},
}


def is_described(kind: object) -> bool:
    """Whether the Plan holds the numbers of this kind of scaling, and not just its name."""
    return kind in tuple(_KEYS_OF_KIND)


def yarn_gain(factor: float, mscale: float) -> float:
    """YaRN's factor on queries and keys."""
    return 1.0 + 0.1 * mscale * math.log(factor) if factor > 1 else 1.0


def yarn_mscales(model: Traits) -> tuple[float, float]:
    """The `mscale` and `mscale_all_dim` that give a model's `rope_amplitude` and `attention_scale`."""
    unit, everywhere = yarn_gain(model["rope_factor"], 1) - 1, math.sqrt(model["attention_scale"])
    if not unit:
        return 1.0, 0.0
    return tidy((model["rope_amplitude"] * everywhere - 1) / unit), tidy((everywhere - 1) / unit)


def _parameters(config: ModelConfig) -> ModelConfig:
    found = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(found, dict):
        raise ValueError("it is not a table")
    return found


def _spelled_alike(field: str, inner: str, *outer: str) -> ConfigPart:
    """One number with several spellings. Each release prefers another, so they have to agree."""

    def read(config: ModelConfig, _: Traits) -> dict[str, Any]:
        # A class that has an older spelling ignores the newer one beside it.
        keys = outer if outer[0] in config else outer[:1]
        places = [(config, key) for key in keys] + [(_parameters(config), inner)]
        values = {number_in(table, key) for table, key in places if table.get(key) is not None}
        if len(values) > 1:
            raise ValueError(f"{inner} has two values, and Transformers 4 and 5 take different ones")
        return {field: values.pop()} if values else {}

    return ConfigPart((*outer, *_SCALING_KEYS), read, lambda model: dict.fromkeys(outer, model[field]))


def base(*older_keys: str) -> ConfigPart:
    return _spelled_alike("rope_base", "rope_theta", *older_keys, "rope_theta")


FRACTION = _spelled_alike("rope_fraction", "partial_rotary_factor", "rotary_pct", "partial_rotary_factor")


def scaling(*, scales_scores: bool = False, is_partial: bool = False) -> ConfigPart:
    """With `scales_scores`, the class applies YaRN's `mscale_all_dim` to the attention scores too."""

    def read(config: ModelConfig, model: Traits) -> dict[str, Any]:
        given = _parameters(config)
        kind = str(given.get("rope_type") or given.get("type") or "default")
        if given.get("type", kind) != kind:
            raise ValueError("type is not rope_type, and Transformers 4 and 5 take different ones")
        if kind not in _KEYS_OF_KIND:
            return {"rope_scaling": kind}
        others = [key for key in given if key not in _COMMON | _KEYS_OF_KIND[kind]]
        others += ["truncate"] if given.get("truncate", True) is not True else []
        if not is_partial and given.get("partial_rotary_factor", 1) != 1:
            others.append("partial_rotary_factor")
        if others:
            return {"rope_scaling": f"{kind} with {', '.join(others)}"}
        if kind == "default":
            return {}
        found: dict[str, Any] = {"rope_scaling": kind, "rope_factor": number_in(given, "factor")}
        if kind == "llama3":
            found["rope_original_positions"] = number_in(given, _ORIGINAL)
            found["rope_slow_turns"] = number_in(given, "low_freq_factor")
            found["rope_fast_turns"] = number_in(given, "high_freq_factor")
        elif kind == "yarn":
            found |= _read_yarn(given, model, scales_scores)
            if config.get("rope_scaling") and (ratio := _other_ratio(given, model)):
                return {"rope_scaling": f"yarn whose lengths make the factor {ratio:g} in Transformers 4.51"}
        return {} if found["rope_factor"] == 1 and found.get("rope_amplitude", 1) == 1 else found

    return ConfigPart(_SCALING_KEYS, read, _write_scaling)


def _other_ratio(given: ModelConfig, model: Traits) -> float | None:
    """Transformers 4.51 takes the ratio of the two lengths for YaRN's factor, and 5 takes `factor`."""
    longest, original = model.get("max_positions"), number_in(given, _ORIGINAL, 0)
    if not (longest and original) or longest == round(number_in(given, "factor") * original):
        return None
    return float(longest / original)


def _read_yarn(given: ModelConfig, model: Traits, scales_scores: bool) -> dict[str, Any]:
    factor = number_in(given, "factor")
    mscale, everywhere = number_in(given, "mscale", 0), number_in(given, "mscale_all_dim", 0)
    amplitude = yarn_gain(factor, 1)
    if mscale and everywhere:
        amplitude = yarn_gain(factor, mscale) / yarn_gain(factor, everywhere)
    return {
        "rope_original_positions": number_in(given, _ORIGINAL, model.get("max_positions")),
        "rope_slow_turns": number_in(given, "beta_slow", 0) or 1.0,
        "rope_fast_turns": number_in(given, "beta_fast", 0) or 32.0,
        "rope_amplitude": number_in(given, "attention_factor", amplitude),
        "attention_scale": yarn_gain(factor, everywhere) ** 2 if scales_scores else 1.0,
    }


def _write_scaling(model: Traits) -> dict[str, Any]:
    kind, factor, original = model["rope_scaling"], model["rope_factor"], model["rope_original_positions"]
    slow, fast = model["rope_slow_turns"], model["rope_fast_turns"]
    common = {"rope_type": kind, "factor": factor}
    if kind == "linear" and factor:
        return {"rope_scaling": common}
    if kind not in ("llama3", "yarn") or not (factor and original):
        return {"rope_scaling": None}
    if kind == "llama3":
        turns = {"low_freq_factor": slow, "high_freq_factor": fast}
        return {"rope_scaling": {**common, **turns, _ORIGINAL: original}}
    mscale, everywhere = yarn_mscales(model)
    gains = {"attention_factor": model["rope_amplitude"]}
    if everywhere:
        gains |= {"mscale": mscale, "mscale_all_dim": everywhere}
    return {
        "rope_scaling": {**common, _ORIGINAL: original, "beta_fast": fast, "beta_slow": slow, **gains},
        # Transformers 4.51 takes the ratio of the two lengths, whatever `factor` says.
        "max_position_embeddings": round(factor * original),
    }
