"""The model's shape as a Hugging Face config, for targets whose own config has no place for it."""

from __future__ import annotations

import json
from typing import Any

from cfgx.base.files import Source
from cfgx.base.values import Table
from cfgx.models.config_keys import ConfigKey, usual_keys
from cfgx.models.families import family_named, written_families
from cfgx.models.family import Family
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.model import Model
from cfgx.schemas.plan import plan_key
from cfgx.translator.draft import Draft
from cfgx.translator.output import Output

PATH = "model/config.json"
_SEQUENCE = ConfigKey("sequence", "training_sequence_length")
# A config that no Transformers class fits keeps the Plan's own names under this type.
_OWN_TYPE = "custom"
_ALIASES = {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new", "swish": "silu"}


def _key(field: str) -> PlanKey:
    return plan_key(f"model.{field}")


def _planned_keys(family: Family) -> list[ConfigKey]:
    """Those of the family's keys that the Plan has a field for."""
    return [each for each in family.keys if each.field in Model.model_fields]


def _planned_traits(family: Family) -> dict[str, object]:
    return {field: value for field, value in family.fixed.items() if field in Model.model_fields}


def write_model_config(output: Output) -> None:
    """Write what is known of the model, and settle every `model` key."""
    model = output.plan.model
    known = {name: value for name, value in model.model_dump().items() if value is not None}
    output.manual("model", None, "belongs to the model that you pass to setup")
    if known.keys() <= {"sequence", "hidden"}:  # a length and a width describe no model
        return
    chosen = next((family for family in written_families() if _describes(family, model)), None)
    if chosen is None:
        config = {"model_type": _OWN_TYPE, **known}
        note = "no Transformers class is known to have this shape, so the model is yours to build"
        output.exact(tuple(map(_key, known)), PATH)
        output.force("model", _OWN_TYPE, "manual", note, PATH)
    else:
        config = _config_of(chosen, known, output)
    output.files[PATH] = json.dumps(config, indent=2) + "\n"


def _describes(family: Family, model: Model) -> bool:
    needed = (
        model.layers,
        model.hidden,
        model.heads,
        model.hidden_dropout,
        model.attention_dropout,
        model.tied,
    )
    fixed = {name: value for name, value in _planned_traits(family).items() if name != "hidden_dropout"}
    # Where the Plan is silent on qkv_bias, it follows the other biases.
    actual = {**model.model_dump(), "qkv_bias": bool(model.qkv_bias or model.bias)}
    return (
        None not in needed
        and model.activation in family.activations
        and all(actual[name] == value for name, value in fixed.items())
        and _has_keys_for(family, model)
    )


def _has_keys_for(family: Family, model: Model) -> bool:
    """Whether the family's config can state the ways in which `model` differs from a plain transformer."""
    is_grouped = model.kv_heads not in (None, model.heads)
    has_own_head_size = model.head_size is not None and model.head_size * (model.heads or 0) != model.hidden
    # A config's switch for the bias on queries, keys and values gives the output projection one too.
    has_qkv_bias_alone = model.qkv_bias and not model.bias
    return (
        family.chooses("experts") == ((model.experts or 1) > 1)
        and (family.chooses("kv_heads") or not is_grouped)
        and (family.chooses("head_size") or not has_own_head_size)
        and not (family.chooses("qkv_bias") and has_qkv_bias_alone)
    )


def _config_of(family: Family, known: dict[str, Any], output: Output) -> dict[str, Any]:
    config: dict[str, Any] = {"model_type": family.model_type, "architectures": [family.class_name]}
    output.exact(tuple(map(_key, known)), f"{PATH}: {family.class_name}")
    for each in _planned_keys(family):
        key = _key(each.field)
        if each.field in known and each.key not in config:
            value = known[each.field]
            value = family.activations[value] if each.field == "activation" else value
            config.update(dict.fromkeys((each.key, *each.also), value))
            output.exact(key, f"{PATH}: {each.key}")
        elif output.reading.is_unknown(key):
            # Left out, it would silently take the class's default.
            config[each.key] = None
            output.require(f"{each.key} in {PATH}", key)
    if "sequence" in known:
        config[_SEQUENCE.key] = known["sequence"]
        output.exact("model.sequence", f"{PATH}: {_SEQUENCE.key}")
    if "hidden_dropout" in family.fixed and known["hidden_dropout"]:
        note = f"{family.class_name} has no hidden dropout; the source drops {known['hidden_dropout']:.0%}"
        output.changed("model.hidden_dropout", None, note)
    return config


def read_model_config(source: Source, draft: Draft) -> None:
    """Fill what the job itself leaves open of the `model` keys and of the architecture."""
    from cfgx.models.reading import read_architecture
    from cfgx.syntax.hjson import loads

    config = loads(source.text, source.path)
    draft.architecture = read_architecture(config).overlaid(draft.architecture)
    model_type = config.get("model_type")
    family = family_named(model_type)
    if family is not None and family.translated:
        _read_family(draft, config, family)
    elif model_type == _OWN_TYPE:
        for field in Model.model_fields:
            _offer(draft, config, field, field, config.get(field))
    else:
        for each in (*usual_keys(), _SEQUENCE):
            _offer(draft, config, each.field, each.key, config.get(each.key))
        draft.report(
            "warning",
            "unknown-model",
            f"only the size of a {model_type!r} model is read, not its architecture",
            config.where("model_type"),
            "Give the rest with --set model.KEY=VALUE.",
        )


def _read_family(draft: Draft, config: Table, family: Family) -> None:
    for each in (*_planned_keys(family), _SEQUENCE):
        value = config.get(each.key, each.default)
        if each.field == "activation" and isinstance(value, str):
            spelling = _ALIASES.get(value, value)
            value = next((ours for ours, theirs in family.activations.items() if theirs == spelling), value)
        _offer(draft, config, each.field, each.key, value)
    for field, value in _planned_traits(family).items():
        _offer(draft, config, field, "model_type", value)
    hidden = draft.plan.model.hidden
    for each in _planned_keys(family):
        if each.times_hidden and hidden and draft.plan.get(_key(each.field)) is None:
            _offer(draft, config, each.field, each.key, each.times_hidden * hidden)


def _offer(draft: Draft, config: Table, field: str, config_key: str, value: object) -> None:
    key = _key(field)
    current = draft.plan.get(key)
    if value is None:
        return
    if current is None:
        label = f"config.json: {config_key}"
        setting = draft.settings.get(label) or (
            draft.state(label, config[config_key], config.where(config_key))
            if config_key in config
            else draft.default(label, value, "of the model's class")
        )
        draft.put(key, value, setting)
    elif current != value:
        message = f"the model config has {key} = {value}, and the job {current}; the job's stands"
        draft.report(
            "warning",
            "model-conflict",
            message,
            config.where(config_key),
            f"To change it, give --set {key}={value}.",
        )
