"""A Transformers config.json, read into the Plan. Each of its keys becomes a setting."""

from __future__ import annotations

from typing import Any

from cfgx.base.files import Source
from cfgx.base.values import Table, Unknown
from cfgx.models import rope
from cfgx.models.config_keys import usual_keys
from cfgx.models.families import family_named
from cfgx.models.family import ConfigTraits, Family
from cfgx.models.reading import read_architecture
from cfgx.models.windows import BY_LAYER
from cfgx.schemas.model import Model
from cfgx.syntax.hjson import loads
from cfgx.translator.draft import Draft
from cfgx.translator.model_config import ADDITIONS, ADDITIONS_BY_NAME, LABEL, OWN_TYPE, SEQUENCE, key_of
from cfgx.translator.reading import Role, Setting

# Keys that any class may have, and that training a language model does not depend on.
_OUTSIDE = frozenset(
    """_name_or_path name_or_path _commit_hash transformers_version auto_map tokenizer_class
    bos_token_id eos_token_id sep_token_id unk_token_id decoder_start_token_id forced_bos_token_id
    forced_eos_token_id id2label label2id num_labels _num_labels problem_type finetuning_task
    task_specific_params classifier_dropout prefix max_length min_length do_sample early_stopping num_beams
    num_beam_groups diversity_penalty temperature top_k top_p typical_p repetition_penalty length_penalty
    no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids num_return_sequences output_scores
    return_dict_in_generate remove_invalid_values exponential_decay_length_penalty suppress_tokens
    begin_suppress_tokens unsloth_version""".split()  # noqa: SIM905
)
_WITHOUT_EFFECT = frozenset(
    """use_cache output_past output_attentions output_hidden_states return_dict use_bfloat16
    tf_legacy_loss chunk_size_feed_forward gradient_checkpointing pretraining_tp attn_implementation
    _attn_implementation _attn_implementation_autoset torch_dtype dtype is_llama_config""".split()  # noqa: SIM905
)
_NEUTRAL: dict[str, object] = {
    "is_encoder_decoder": False,
    "is_decoder": False,
    "add_cross_attention": False,
    "tie_encoder_decoder": False,
    "pruned_heads": {},
    "torchscript": False,  # it copies the embedding in place of tying it
    "partial_rotary_factor": 1.0,
    "attention_bias": False,
    "mlp_bias": False,
}


def read_model_config(source: Source, draft: Draft, code: str) -> None:
    """Fill what the job itself leaves open of the `model` keys. `code` is the job's written Python."""
    config = loads(source.text, source.path)
    draft.architecture = read_architecture(config).overlaid(draft.architecture)
    model_type = config.get("model_type")
    family = family_named(model_type)
    if family is not None and not family.translated:
        family = None
    if family is not None:
        found = family.traits(config)
    elif model_type == OWN_TYPE:
        found = _as_stated(config, {field: field for field in Model.model_fields})
    else:
        found = _as_stated(config, {each.field: each.key for each in usual_keys()})
        draft.report(
            "warning",
            "unknown-model",
            f"only the size of a {model_type!r} model is read, not its architecture",
            config.where("model_type"),
            "Give the rest with --set model.KEY=VALUE.",
        )
    if SEQUENCE in config:
        found.values["sequence"], found.sources["sequence"] = config[SEQUENCE], (SEQUENCE,)
    reader = ModelConfigReader(draft, config)
    reader.read_additions(found, code)
    reader.put(found)
    reader.account_for_the_rest(found, family)


def _as_stated(config: Table, keys: dict[str, str]) -> ConfigTraits:
    values = {field: config[key] for field, key in keys.items() if key in config}
    return ConfigTraits(values, {field: (keys[field],) for field in values}, {})


class ModelConfigReader:
    """Records a config's keys as settings, and puts the Plan's keys from them."""

    def __init__(self, draft: Draft, config: Table) -> None:
        self._draft, self._config = draft, config
        self._settings = {
            name: draft.state(LABEL + name, value, config.where(name))
            for name, value in config.items()
            if name != ADDITIONS or not isinstance(value, dict)
        }
        origin = draft.origins.get("model.activation")
        self._has_own_model = origin is not None and origin.kind not in ("given", "unknown")
        """Whether the job's own flags describe its architecture, so that what they leave out is off."""

    def read_additions(self, found: ConfigTraits, code: str) -> None:
        additions = self._config.get(ADDITIONS)
        for name, value in additions.items() if isinstance(additions, dict) else ():
            path, addition = f"{ADDITIONS}.{name}", ADDITIONS_BY_NAME.get(name)
            setting = self._draft.state(LABEL + path, value, self._config.where(ADDITIONS))
            self._settings[path] = setting
            if addition is None or f'"{name}"' not in code:
                self._draft.mark(
                    setting, "inert", "the model class ignores it, and the job's code does not implement it"
                )
                if value and code:
                    message = f"{path} has no effect, because the generated code does not implement it"
                    hint = (
                        "Convert a source job that has this setting, so that cfgx generates the code for it."
                    )
                    self._draft.report("warning", "unapplied-addition", message, setting.position, hint)
            elif value and addition.of_class in (None, found.values.get(addition.field)):
                found.values[addition.field] = addition.when or value
                found.sources[addition.field] = (path,)
            else:
                self._draft.mark(setting, "inert", "has no effect in this model")

    def put(self, found: ConfigTraits) -> None:
        draft = self._draft
        for field, value in found.values.items():
            if field not in Model.model_fields or value is None:
                continue
            key, names = key_of(field), found.sources.get(field, ("model_type",))
            value = tuple(value) if isinstance(value, list) else value
            settings = [self._settings[name] for name in names if name in self._settings]
            current = draft.plan.get(key)
            if self._has_own_model and not draft.has(key):
                current = draft.plan.model.implied(field)
            if current is None:
                if fault := next((found.faults[name] for name in names if name in found.faults), None):
                    value = Unknown(f"{names[0]} cannot be read: {fault}", self._config.where(names[0]))
                default = [] if settings else [draft.default(LABEL + names[0], value, "of the model's class")]
                draft.put(key, value, *settings, *default)
                if field == "rope_scaling" and not rope.is_described(value):
                    for setting in settings:  # so that two configs are compared by its text
                        draft.mark(setting, "model", topic="model")
            elif current == value:
                draft.link(key, *settings)
            elif field != "output_init":  # a config cannot state it
                self._report_conflict(field, value, current, names[0])
                for setting in settings:
                    setting.note = f"the job's own {key} takes precedence"

    def _report_conflict(self, field: str, value: object, current: object, name: str) -> None:
        key = key_of(field)
        message = f"the model config has {key} = {value}, but the job has {current}; the job's value is used"
        hint = f"To change it, give --set {key}={value}."
        self._draft.report("warning", "model-conflict", message, self._config.where(name), hint)

    def account_for_the_rest(self, found: ConfigTraits, family: Family | None) -> None:
        for name, setting in self._settings.items():
            if name in found.faults:
                setting.keys.clear()
                self._draft.mark(setting, "model", f"cannot be read: {found.faults[name]}")
            elif setting.role is None and not setting.keys:
                role, note = self._role(name, setting, family)
                if self._has_own_model and role in ("model", "speed"):
                    role, note = "inert", "the job's own flags describe its model"
                self._draft.mark(setting, role, note, topic="model")

    def _role(self, name: str, setting: Setting, family: Family | None) -> tuple[Role, str]:
        value, model_type = setting.value, self._config.get("model_type")
        if setting.note:
            return "inert", setting.note
        if name in _OUTSIDE:
            return "outside", "it applies to the tokenizer, generation or another task"
        if name in _WITHOUT_EFFECT:
            return "inert", "does not change what the model computes"
        if name == "pad_token_id":
            return self._role_of_padding(value)
        if name == "model_type":
            if model_type == OWN_TYPE:
                return "default", ""
            return "model", f"cfgx does not translate the architecture of a {model_type!r} model"
        if family is None:
            return "model", f"belongs to a {model_type!r} model, which cfgx does not translate"
        if name == "architectures":
            is_stock = value is None or str(value).lower() == str([family.class_name]).lower()
            return (
                ("default", "")
                if is_stock
                else ("model", f"the head differs from that of {family.class_name}")
            )
        if name in family.ignored:
            return "inert", f"{family.class_name} does not use it in training"
        if name == "sliding_window" and BY_LAYER in family.parts and self._is_window_by_mistake(value):
            return "model", "Transformers 4.51 masks every layer with it, though the config turns it off"
        read = [key for each in family.keys for key in (each.key, *each.also)]
        if value is None or name in read or any(name in part.keys for part in family.parts):
            return "default", "it does not enable anything"
        neutral: dict[str, Any] = {**_NEUTRAL, **family.neutral}
        if name in neutral and value == neutral[name]:
            return "default", "it does not enable anything"
        return "model", "it may change the model, and cfgx has no equivalent for it"

    def _is_window_by_mistake(self, window: object) -> bool:
        sequence, release = self._draft.plan.model.sequence, self._draft.releases.get("transformers")
        may_be_4 = (release or "4").startswith("4")
        return may_be_4 and isinstance(window, int) and sequence is not None and window < sequence

    def _role_of_padding(self, token: object) -> tuple[Role, str]:
        """The class keeps lookups from training this token's row, which matters only if the text has it."""
        if token is None or self._config.get("model_type") in ("gpt2", "gpt_neox"):
            return "outside", "it applies to the tokenizer"
        marks = [self._config.get(name) for name in ("bos_token_id", "eos_token_id")]
        if any(token == mark or (isinstance(mark, list) and token in mark) for mark in marks):
            return (
                "model",
                "the class does not train this token's embedding, and it also starts or ends a text",
            )
        return "speed", "the class does not train the padding token's embedding, which no loss depends on"
