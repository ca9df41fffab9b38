"""Written Python that builds the model of model/config.json, and adds what its stock class lacks."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from cfgx.translator.model_config import ADDITIONS, ADDITIONS_BY_NAME, PATH, key_of
from cfgx.translator.output import Output
from cfgx.translator.starting_weights import MODEL_INPUT, MODEL_WANTED, starting_weights, weights_name

if TYPE_CHECKING:
    from cfgx.translator.pytorch.module import WrittenModule

# Each is a key of `training_additions`, and an option of the template.
_OF_NEW_WEIGHTS = ("scaled_output_init", "embedding_init_std")
_OF_ANY_MODEL = ("hidden_dropout", "balance_each_layer", "head_activation", "latent_norm_eps")
_HEADS = ("CausalLM", "MaskedLM", "PreTraining")


def stock_config(output: Output) -> dict[str, Any]:
    """The written model/config.json, where it names a Transformers class. Else empty."""
    config: dict[str, Any] = json.loads(output.files.get(PATH, "{}"))
    return config if config.get("architectures") else {}


def choose_model_code(module: WrittenModule, builder: str) -> tuple[bool, bool]:
    """Set the template's options. Returns whether it scales new weights, and whether it adds hooks.

    `builder` tells the ledger what gives a new model its weights.
    """
    output = module.output
    config = stock_config(output)
    additions = config.get(ADDITIONS, {})
    scales, completes = (
        any(name in additions for name in names) for names in (_OF_NEW_WEIGHTS, _OF_ANY_MODEL)
    )
    module.choose(**{name: name in additions for name in (*_OF_NEW_WEIGHTS, *_OF_ANY_MODEL)})
    module.choose(completes_model=completes, scales_weights=scales, head=auto_head(config) or _HEADS[0])
    for names, target in ((_OF_NEW_WEIGHTS, builder), (_OF_ANY_MODEL, "complete_model()")):
        for name in additions.keys() & names:
            if name != "head_activation" or additions[name] == "gelu":
                output.exact(key_of(ADDITIONS_BY_NAME[name].field), target)
    if output.plan.objective.kind == "masked-lm" and auto_head(config) in ("MaskedLM", "PreTraining"):
        output.exact(("objective.kind", "objective.sentence_order"), f"{config['architectures'][0]}'s loss")
    if output.plan.model.balance_loss == "pooled":
        _settle_balance_weight(output)
    return scales, completes


def _settle_balance_weight(output: Output) -> None:
    """Under a mean over tokens the Trainer adds up the classes' losses, each with a whole balancing term."""
    plan = output.plan
    is_one_trainer = (output.reading.dialect == "huggingface") != (output.target == "huggingface")
    ranks = {"token": plan.parallel.data or 1, "rank-token": 1}.get(plan.batch.loss_mean or "", 0)
    terms = ranks * (plan.batch.accumulation or 1)
    if is_one_trainer and terms > 1:
        note = (
            f"the Trainer sums the balancing losses of {terms} micro-batches, and other loops take their mean"
        )
        output.changed("model.balance_coefficient", None, note)


def write_model_code(module: WrittenModule, *, maps_weights: bool = False) -> None:
    """`build_model`, and the options for a `setup` that calls `complete_model`. Call it after `write_run`.

    With `maps_weights`, trained weights stay in their file's format, and `setup` casts those that it keeps.
    """
    choose_model_code(module, "build_model()")
    module.choose(packed=False)  # a pipeline that passes on document marks chooses it afterwards
    is_built = auto_head(stock_config(module.output)) is not None
    pretrained = is_built and starting_weights(module.output.reading) is not None
    module.choose(draws_weights=is_built and not pretrained, maps_weights=maps_weights and pretrained)
    if is_built:
        module.choose(seeds_weights="SEED" in module.names, pretrained=pretrained)
        module.gap()
        if pretrained:
            write_weights_name(module)
        module.define("build_model")


def write_weights_name(module: WrittenModule) -> None:
    """PRETRAINED_MODEL: the source's own name for its starting weights, or else a required input."""
    output = module.output
    start, name = starting_weights(output.reading), weights_name(output.reading)
    assert start is not None
    module.choose(names_weights=name is not None)
    if name is None:
        output.require(MODEL_INPUT, None, MODEL_WANTED)
        output.carry(start, "build_model()", note="it is a required input of the converted job")
    else:
        output.carry(start, module.constant(MODEL_INPUT, name, "the variable of this name overrides it"))


def auto_head(config: dict[str, Any]) -> str | None:
    """Which of Transformers' auto classes builds the config's class."""
    name = config["architectures"][0].replace("LMHeadModel", "CausalLM") if config else ""
    return next((head for head in _HEADS if name.endswith(head)), None)
