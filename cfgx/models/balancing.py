"""The load-balancing loss in a config.json.

Transformers pools the tokens of all layers into one term, which an even load makes `experts_per_token`.
The Plan's coefficient is Megatron's: each layer has a term of its own, which an even load makes 1.
"""

from typing import Any

from .config_keys import ConfigPart, ModelConfig, Traits, number_in, tidy


def _expert_layers(model: Traits) -> int:
    return (model.get("layers") or 0) - len(model.get("dense_layers") or ())


def _read(config: ModelConfig, model: Traits) -> dict[str, Any]:
    coefficient, layers = number_in(config, "router_aux_loss_coef", 0.001), _expert_layers(model)
    if not (config.get("output_router_logits") and coefficient and layers):
        return {}
    return {
        "balance_loss": "pooled" if layers > 1 else "layer",
        "balance_coefficient": tidy(coefficient * model["experts_per_token"] / layers),
    }


def _write(model: Traits) -> dict[str, Any]:
    # Transformers 4.51 crashes on the router logits of a model that has dense layers.
    if not (model["balance_coefficient"] and model["experts_per_token"]) or model["dense_layers"]:
        return {"output_router_logits": False, "router_aux_loss_coef": 0.0}
    coefficient = model["balance_coefficient"] * _expert_layers(model) / model["experts_per_token"]
    return {"output_router_logits": True, "router_aux_loss_coef": tidy(coefficient)}


POOLED = ConfigPart(("output_router_logits", "router_aux_loss_coef"), _read, _write)
