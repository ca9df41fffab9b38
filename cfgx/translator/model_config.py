"""The model as a Transformers config.json, for targets whose own config has no place for it."""

import json
import math
from typing import Any, NamedTuple

from cfgx.models.families import family_named, written_families
from cfgx.models.family import Family
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.model import Model
from cfgx.schemas.plan import plan_key
from cfgx.translator.objective import ARCHITECTURES, OWN_MODEL
from cfgx.translator.output import Output
from cfgx.translator.reading import Reading, Setting

PATH = "model/config.json"
SEQUENCE = "training_sequence_length"
ADDITIONS = "training_additions"
"""The key of what the stock class lacks, and written Python applies."""
OWN_TYPE = "custom"
"""A config that no Transformers class fits keeps the Plan's own names under this type."""
LABEL = "config.json: "
"""What the name of each setting of a config.json starts with."""


class ModelAddition(NamedTuple):
    """Something that written Python can add to a stock class."""

    field: str
    when: object = None
    """The field's value for which the addition is `true`. Without one, it holds the value itself."""
    of_class: object = None
    """What the class itself has to do, for the addition to build on."""


ADDITIONS_BY_NAME = {
    "hidden_dropout": ModelAddition("hidden_dropout", of_class=0.0),
    "scaled_output_init": ModelAddition("output_init", "scaled", "plain"),
    "embedding_init_std": ModelAddition("embedding_init_std"),
    "balance_each_layer": ModelAddition("balance_loss", "layer", "pooled"),
    "head_activation": ModelAddition("head_activation"),
    "latent_norm_eps": ModelAddition("latent_norm_eps", of_class=1e-6),
}
# A class that differs only in these computes the same function of the same weights.
_OF_TRAINING = (
    "hidden_dropout",
    "embedding_dropout",
    "output_init",
    "embedding_init_std",
    "balance_loss",
    "balance_coefficient",
    "router_bias_rate",
)
_CHOICES = ("activation", "norm", "positions", "bias", "tied")


class WrittenModelConfig(NamedTuple):
    """A written config.json that names a Transformers class."""

    model_type: str
    family: Family | None
    config: dict[str, Any]
    additions: dict[str, PlanKey]
    """Each key of `training_additions`. Its Plan key is `changed` unless the writer applies it."""


class ClassFit(NamedTuple):
    """How near one family comes to a model."""

    family: Family
    config: dict[str, Any]
    sources: dict[str, tuple[str, ...]]
    additions: dict[str, Any]
    lacking: dict[str, str]
    """Each field in which the class differs, and how."""

    @property
    def other_traits(self) -> list[str]:
        """The fields that make the class another model, and not only another way to train it."""
        return [field for field in self.lacking if field not in _OF_TRAINING]


def key_of(field: str) -> PlanKey:
    return plan_key(f"model.{field}")


def write_model_config(output: Output) -> WrittenModelConfig | None:
    """Write what is known of the model, and settle every `model` key. None where no class is named."""
    model = output.plan.model
    known = {name: value for name, value in model if value is not None}
    output.exact("model", OWN_MODEL, "it is a required input of the converted job")
    if output.reading.is_run_by_front_end:
        output.exact("model.sequence", "your own data", "it is a required input of the converted job")
    else:
        output.manual("model.sequence", None, "belongs to the batches that you pass to the step")
    if known.keys() <= {"sequence", "hidden"}:  # a length and a width describe no model
        return None
    output.exact(tuple(map(key_of, known)), PATH)
    own, strangers = _own_config(output.reading), _strangers(output.reading)
    is_described = all(field in known for field in _CHOICES)
    fit = _nearest(output.reading, own) if is_described else None
    written = None
    if fit and not fit.other_traits and (not strangers or own.get("model_type") == fit.family.model_type):
        written = _use_class(output, fit, own)
    elif _is_language_model(own) or ("architectures" in own and output.reading.dialect == output.target):
        written = _copy(output, own)
    else:
        _name_what_lacks(output, fit)
    if written is None:
        config = {"model_type": OWN_TYPE, **known}
        if strangers:
            config["other_settings"] = [setting.name for setting in strangers]
    else:
        config = written.config
        if model.sequence is not None:
            config[SEQUENCE] = model.sequence
            output.exact("model.sequence", f"{PATH}: {SEQUENCE}")
    output.files[PATH] = json.dumps(config, indent=2) + "\n"
    return written


def _has_model_flags(reading: Reading) -> bool:
    return reading.dialect == "megatron" and reading.dialect_job.front_end is None


def _strangers(reading: Reading) -> list[Setting]:
    """The settings of the architecture that the Plan has no key for."""
    return [
        setting
        for setting in reading.settings
        if setting.role == "model" and (_has_model_flags(reading) or setting.name.startswith(LABEL))
    ]


def _own_config(reading: Reading) -> dict[str, Any]:
    """The source's config.json, where the model is the one that it describes. Else empty."""
    source = reading.job.model
    if source is None or _has_model_flags(reading):
        return {}
    from cfgx.syntax.hjson import loads
    from cfgx.translator.ledger import plain

    config: dict[str, Any] = plain(loads(source.text, source.path))
    head = next((each for each in reading.settings if each.name == ARCHITECTURES), None)
    return config if head is None else config | {"architectures": plain(head.value)}


def _is_language_model(config: dict[str, Any]) -> bool:
    names = config.get("architectures")
    family = family_named(config.get("model_type"))
    name = str(names[0]) if isinstance(names, list) and names else (family.class_name if family else "")
    return name.endswith(("ForCausalLM", "LMHeadModel"))


def _nearest(reading: Reading, own: dict[str, Any]) -> ClassFit:
    """The first family that fits, else the one that differs least."""
    model = reading.plan.model
    wanted = {field: model.implied(field) for field in Model.model_fields}
    first = family_named(own.get("model_type"))
    fits = []
    for family in [first] if first and first.translated else written_families():
        fits.append(_fit(reading, family, wanted))
        if not fits[-1].other_traits:
            return fits[-1]

    def distance(fit: ClassFit) -> tuple[bool, int]:
        """A trait that only the class has counts double, so that the source's own settings are named."""
        return "family" in fit.lacking, sum(
            1 if key_of(f) in reading.origins else 2 for f in fit.other_traits
        )

    return min(fits, key=distance)


def _fit(reading: Reading, family: Family, wanted: dict[str, Any]) -> ClassFit:
    """Write the family's config, and see what it means when it is read."""
    model, config = reading.plan.model, family.config_for(wanted)
    unknown = [field for field in Model.model_fields if reading.is_unknown(key_of(field))]
    # Left out, an unknown value would silently take the class's default.
    config |= {each.key: None for each in family.keys if each.field in unknown}
    values, sources, _ = family.traits(config)
    stated = {field: value for field, value in values.items() if field in Model.model_fields}
    additions: dict[str, Any] = {}
    for name, addition in ADDITIONS_BY_NAME.items():
        ours, theirs = wanted[addition.field], Model.model_construct(**stated).implied(addition.field)
        builds_on = addition.of_class in (None, theirs) and addition.when in (None, ours)
        if getattr(model, addition.field) is not None and ours != theirs and builds_on:
            additions[name], stated[addition.field] = True if addition.when else ours, ours
    back = Model.model_construct(**stated)
    lacking = {}
    for field, value in wanted.items():
        theirs = back.implied(field)
        if field in ("sequence", "rope_interleaved") or not model.matters(field):
            continue
        if field in unknown:
            if not family.chooses(field):
                lacking[field] = f"model.{field} is not known; give it with --set"
        elif value is not None and not _same(value, theirs):
            has = f"no model.{field}" if theirs is None else f"model.{field} = {_shown(theirs)}"
            lacking[field] = f"{family.class_name} has {has}, and the source {_shown(value)}"
    return ClassFit(family, config, sources, additions, lacking)


def _same(ours: object, theirs: object) -> bool:
    if isinstance(ours, float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, rel_tol=1e-9)
    return ours == theirs


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _use_class(output: Output, fit: ClassFit, own: dict[str, Any]) -> WrittenModelConfig:
    family, config, reading = fit.family, fit.config, output.reading
    for field in Model.model_fields:
        key, names = key_of(field), [name for name in fit.sources.get(field, ()) if name in config]
        output.exact(key, f"{PATH}: {', '.join(names) or family.class_name}")
        if reading.is_unknown(key) and family.chooses(field):
            output.require(f"{names[0]} in {PATH}", key, _why_vocabulary(reading) if field == "vocab" else "")
    if family.fixed["family"] == "bert":
        config["pad_token_id"] = None  # the class's default would keep the first row at zero
    if output.plan.model.rope_interleaved and not family.chooses("rope_interleaved"):
        note = "the class rotates the two halves of a head, which only reorders the query and key weights"
        output.equivalent("model.rope_interleaved", None, note)
    for field, note in fit.lacking.items():
        _change(output, field, note)
    additions = {name: key_of(ADDITIONS_BY_NAME[name].field) for name in fit.additions}
    for name, key in additions.items():
        note = f"{family.class_name} does not do this, and the written code does not add it"
        output.changed(key, f"{PATH}: {ADDITIONS}.{name}", note)
    if additions:
        config[ADDITIONS] = fit.additions
    for setting in reading.settings:
        name = setting.name.removeprefix(LABEL)
        is_kept = setting.role in ("model", "speed", "outside") and setting.name.startswith(LABEL)
        if is_kept and name in own and name != "transformers_version":
            config[name] = own[name]
            output.carry(setting, f"{PATH}: {name}")
    return WrittenModelConfig(family.model_type, family, config, additions)


def _why_vocabulary(reading: Reading) -> str:
    """The padding rows take part in the softmax, so the tokenizer's own size would give another model."""
    multiple = reading.architecture.vocab_multiple * (reading.plan.parallel.tensor or 1)
    return (
        f"the tokenizer's size, rounded up to a multiple of {multiple} as the source pads it"
        if multiple
        else ""
    )


def _copy(output: Output, config: dict[str, Any]) -> WrittenModelConfig:
    """The source's own config, whose class the target builds as the source does."""
    reading = output.reading
    own = {key for setting in reading.settings if setting.name.startswith(LABEL) for key in setting.keys}
    for key in reading.origins:
        if key.startswith("model.") and key != "model.sequence" and key not in own:
            output.changed(key, None, f"{PATH} is a copy of the source's; edit it there")
    for setting in reading.settings:
        if setting.name.startswith(LABEL) and setting.stated and setting.role != "inert":
            output.carry(setting, f"{PATH}: {setting.name.removeprefix(LABEL)}")
    if not any(setting.keys for setting in reading.settings if setting.name.startswith(LABEL + ADDITIONS)):
        config.pop(ADDITIONS, None)  # nothing in the source applied them
    rope = config.get("rope_parameters")
    if isinstance(rope, dict) and "rope_theta" in rope:  # Transformers 4 does not read it
        config.setdefault("rope_theta", rope["rope_theta"])
        if "partial_rotary_factor" in rope:
            config.setdefault("partial_rotary_factor", rope["partial_rotary_factor"])
        if rope.get("rope_type", "default") != "default":
            config.setdefault("rope_scaling", rope)
    family = family_named(config.get("model_type"))
    if family is not None and not config.get("architectures"):
        config["architectures"] = [family.class_name]
    return WrittenModelConfig(str(config.get("model_type")), family, config, {})


def _name_what_lacks(output: Output, fit: ClassFit | None) -> None:
    model = output.plan.model
    if model.family not in (None, "gpt", "bert"):
        _change(output, "family", f"cfgx knows no Transformers class for a model of the kind {model.family}")
    elif fit is not None:
        for field in fit.other_traits:
            _change(output, field, f"no Transformers class has this model: {fit.lacking[field]}")
    note = f"{PATH} names no Transformers class, so the model is yours to build"
    output.force("model", OWN_TYPE, "exact", note, OWN_MODEL)


def _change(output: Output, field: str, note: str) -> None:
    """A trait that the source lacks has no setting to answer for it, so it gets a row of its own."""
    key = key_of(field)
    output.changed(key, None, note)
    if key not in output.reading.origins:
        output.force(key, output.plan.model.implied(field), "changed", note)
