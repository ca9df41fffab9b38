"""The model of a job: from its own settings, a config.json, or its size alone."""

from __future__ import annotations

from typing import NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.job.hub_cache import is_hub_name
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.hardware import count
from cfgx.memory.layers import USUAL_VOCABULARY, Layers
from cfgx.memory.shares import count_parameters
from cfgx.models.architecture import MOST_LAYERS, Architecture, is_gated
from cfgx.models.families import family_named
from cfgx.translator.starting_weights import weights_name

_WIDTH_PER_LAYER = 128  # of published decoders from 1B to 200B, within a factor of two
_HEAD_SIZE = 128


class CountedModel(NamedTuple):
    """The model that an estimate is for."""

    architecture: Architecture
    parameters: int
    scale: float
    """`parameters` over what the architecture has: 1, unless the user gave another size."""
    typical: bool
    """The architecture is not the job's, only a usual one for its size."""


def model_of(facts: MemoryFacts, layers: Layers, parameters: int | None) -> CountedModel:
    model = _stated(facts)
    typical = not (model.layers and model.hidden)
    if typical:
        model = _typical(facts, model, parameters)
    if model.layers > MOST_LAYERS:
        message = f"a model of {model.layers} layers is too deep to estimate"
        raise CfgxError("invalid-value", message, Position(facts.reading.path), "Check the number of layers.")
    model = _completed(facts, layers, model)
    counted = count_parameters(model, layers)
    if typical:
        facts.assume(
            "Only the model's size is known. To estimate its buffers, stages and activations, cfgx assumes "
            f"a typical decoder with {model.depth} layers of width {model.hidden} (--model config.json)."
        )
    elif parameters and abs(parameters / counted - 1) > 0.01:
        facts.assume(f"--parameters is used, although the model's shape gives {count(counted)}.")
    elif not parameters:
        _note_family(facts, model.model_type)
    parameters = parameters or counted
    return CountedModel(model, parameters, parameters / counted, typical)


def _stated(facts: MemoryFacts) -> Architecture:
    """The job's architecture, with the value of each Plan key that has one."""
    planned = {name: value for name, value in facts.plan.model if value is not None}
    if "activation" in planned:
        planned["gated"] = is_gated(planned["activation"])
    shared = planned.keys() & set(Architecture._fields)
    return facts.reading.architecture._replace(**{name: planned[name] for name in shared})


def _typical(facts: MemoryFacts, model: Architecture, parameters: int | None) -> Architecture:
    if parameters is None:
        message = "the job does not say how large its model is"
        hint = "Give --model config.json, or the size alone, such as --parameters 7B."
        if (name := weights_name(facts.reading)) and is_hub_name(name):
            hint = f"Run `hf download {name} config.json`, or give its size, such as --parameters 7B."
        if model.model_type is not None:
            message = (
                "the model's config.json does not state the number of layers and the hidden size of a "
                "transformer"
            )
            hint = "Give the size, such as --parameters 7B."
        raise CfgxError("missing-fact", message, Position(facts.reading.path), hint, needs=["--parameters"])
    hidden = model.hidden or max(1, round((parameters * _WIDTH_PER_LAYER / 12) ** (1 / 3)))
    return model._replace(
        hidden=hidden,
        layers=model.layers or min(MOST_LAYERS, max(facts.pipeline, round(parameters / 12 / hidden**2))),
        vocab=model.vocab or min(USUAL_VOCABULARY, 8 * hidden),
    )


def _completed(facts: MemoryFacts, layers: Layers, model: Architecture) -> Architecture:
    if not model.vocab:
        model = model._replace(vocab=layers.usual_vocabulary())
        facts.assume(
            f"The vocabulary size is in the tokenizer's files, so the estimate assumes {model.vocab} (--set "
            "model.vocab=N)."
        )
    model = model._replace(
        heads=model.heads or max(1, model.hidden // _HEAD_SIZE),
        decoder_layers=min(model.decoder_layers, MOST_LAYERS),
    )
    return model.completed().padded(facts.tensor)


def _note_family(facts: MemoryFacts, model_type: str | None) -> None:
    kind = facts.plan.model.family
    if kind not in ("gpt", "bert") and family_named(model_type) is None:
        name = kind or model_type or "given"
        facts.assume(f"The {name} model is counted as plain transformer layers (--parameters corrects this).")
