"""The model's shape as a Hugging Face config, for targets whose own config has no place for it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from cfgx.base.files import Source
from cfgx.base.values import Table
from cfgx.schemas.plan import Model
from cfgx.translator.draft import Draft
from cfgx.translator.output import Output

PATH = "model/config.json"
_SEQUENCE = "training_sequence_length"
# A config that no Transformers class fits keeps the Plan's own names under this type.
_OWN_TYPE = "custom"
_ACTIVATIONS = {"gelu": "gelu", "gelu-tanh": "gelu_new", "relu": "relu", "squared-relu": "relu2"}
_GATED = {"swiglu": "silu", "geglu": "gelu"}
_ALIASES = {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new", "swish": "silu"}


class _Field(NamedTuple):
    """A field of the Plan's model, the config keys that hold it, and the class's default."""

    name: str
    keys: tuple[str, ...]
    default: Any = None


class _Class(NamedTuple):
    model_type: str
    architecture: str
    fixed: dict[str, Any]
    """What the class always does."""
    fields: tuple[_Field, ...]
    activations: dict[str, str]
    fits: Callable[[Model], bool] = lambda model: True


def _encoder_fields(positions: int, init: float = 0.02) -> tuple[_Field, ...]:
    return (
        _Field("layers", ("num_hidden_layers",)),
        _Field("hidden", ("hidden_size",)),
        _Field("heads", ("num_attention_heads",)),
        _Field("ffn", ("intermediate_size",)),
        _Field("max_positions", ("max_position_embeddings",), positions),
        _Field("vocab", ("vocab_size",)),
        _Field("init_std", ("initializer_range",), init),
    )


def _llama_like(
    name: str, fixed: dict[str, Any], *extra: _Field, eps: float = 1e-6, base: float = 1e4
) -> _Class:
    always = {"family": "gpt", "norm": "rmsnorm", "positions": "rope", "hidden_dropout": 0.0, **fixed}
    fields = (
        *_encoder_fields(2048),
        _Field("kv_heads", ("num_key_value_heads",)),
        _Field("head_size", ("head_dim",)),
        _Field("activation", ("hidden_act",), "silu"),
        _Field("norm_eps", ("rms_norm_eps",), eps),
        _Field("rope_base", ("rope_theta",), base),
        _Field("tied", ("tie_word_embeddings",), False),
        _Field("attention_dropout", ("attention_dropout",), 0.0),
        *extra,
    )
    experts = any(field.name == "experts" for field in extra)
    return _Class(
        name.lower(),
        f"{name}ForCausalLM",
        always,
        fields,
        _GATED,
        lambda model: experts == ((model.experts or 1) > 1),
    )


def _plain_attention(model: Model) -> bool:
    whole = model.head_size is None or model.head_size * (model.heads or 0) == model.hidden
    return whole and model.kv_heads in (None, model.heads) and (model.experts or 1) == 1


_CLASSIC = {"norm": "layernorm", "positions": "learned", "bias": True, "qkv_bias": True}
_CLASSES = (
    _Class(
        "gpt2",
        "GPT2LMHeadModel",
        {"family": "gpt", **_CLASSIC},
        (
            _Field("layers", ("n_layer",), 12),
            _Field("hidden", ("n_embd",), 768),
            _Field("heads", ("n_head",), 12),
            _Field("ffn", ("n_inner",)),
            _Field("max_positions", ("n_positions",), 1024),
            _Field("vocab", ("vocab_size",), 50257),
            _Field("activation", ("activation_function",), "gelu_new"),
            _Field("norm_eps", ("layer_norm_epsilon",), 1e-5),
            _Field("tied", ("tie_word_embeddings",), True),
            _Field("init_std", ("initializer_range",), 0.02),
            _Field("hidden_dropout", ("resid_pdrop", "embd_pdrop"), 0.1),
            _Field("attention_dropout", ("attn_pdrop",), 0.1),
        ),
        _ACTIVATIONS,
        _plain_attention,
    ),
    _llama_like(
        "Llama",
        {},
        _Field("bias", ("mlp_bias", "attention_bias"), False),
        _Field("qkv_bias", ("attention_bias",), False),
    )._replace(fits=lambda model: (model.experts or 1) == 1 and bool(model.bias) >= bool(model.qkv_bias)),
    _llama_like("Qwen2", {"bias": False, "qkv_bias": True}),
    _llama_like("Mistral", {"bias": False, "qkv_bias": False}),
    _llama_like(
        "Mixtral",
        {"bias": False, "qkv_bias": False},
        _Field("experts", ("num_local_experts",), 8),
        _Field("experts_per_token", ("num_experts_per_tok",), 2),
        eps=1e-5,
        base=1e6,
    ),
    _Class(
        "bert",
        "BertForPreTraining",
        {"family": "bert", **_CLASSIC},
        (
            *_encoder_fields(512),
            _Field("activation", ("hidden_act",), "gelu"),
            _Field("norm_eps", ("layer_norm_eps",), 1e-12),
            _Field("tied", ("tie_word_embeddings",), True),
            _Field("hidden_dropout", ("hidden_dropout_prob",), 0.1),
            _Field("attention_dropout", ("attention_probs_dropout_prob",), 0.1),
        ),
        _ACTIVATIONS,
        _plain_attention,
    ),
)


def write_model_config(output: Output) -> None:
    """Write what is known of the model, and settle every `model` key."""
    model = output.plan.model
    known = {name: value for name, value in model.model_dump().items() if value is not None}
    output.manual("model", None, "belongs to the model that you pass to setup")
    if known.keys() <= {"sequence", "hidden"}:  # a length and a width describe no model
        return
    chosen = next((candidate for candidate in _CLASSES if _describes(candidate, model)), None)
    if chosen is None:
        config = {"model_type": _OWN_TYPE, **known}
        note = "no Transformers class is known to have this shape, so the model is yours to build"
        output.exact(tuple(f"model.{name}" for name in known), PATH)
        output.force("model", _OWN_TYPE, "manual", note, PATH)
    else:
        config = _config_of(chosen, known, output)
    output.files[PATH] = json.dumps(config, indent=2) + "\n"


def _describes(candidate: _Class, model: Model) -> bool:
    shape = (
        model.layers,
        model.hidden,
        model.heads,
        model.hidden_dropout,
        model.attention_dropout,
        model.tied,
    )
    fixed = {name: value for name, value in candidate.fixed.items() if name != "hidden_dropout"}
    # Where the Plan is silent on qkv_bias, it follows the other biases.
    actual = {**model.model_dump(), "qkv_bias": bool(model.qkv_bias or model.bias)}
    return (
        None not in shape
        and model.activation in candidate.activations
        and all(actual[name] == value for name, value in fixed.items())
        and candidate.fits(model)
    )


def _config_of(chosen: _Class, known: dict[str, Any], output: Output) -> dict[str, Any]:
    config: dict[str, Any] = {"model_type": chosen.model_type, "architectures": [chosen.architecture]}
    output.exact(tuple(f"model.{name}" for name in known), f"{PATH}: {chosen.architecture}")
    for name, keys, _ in chosen.fields:
        if name in known and keys[0] not in config:
            value = chosen.activations[known[name]] if name == "activation" else known[name]
            config.update(dict.fromkeys(keys, value))
            output.exact(f"model.{name}", f"{PATH}: {keys[0]}")
        elif output.reading.is_unknown(f"model.{name}"):
            # Left out, it would silently take the class's default.
            config[keys[0]] = None
            output.require(f"{keys[0]} in {PATH}", f"model.{name}")
    if "sequence" in known:
        config[_SEQUENCE] = known["sequence"]
        output.exact("model.sequence", f"{PATH}: {_SEQUENCE}")
    if "hidden_dropout" in chosen.fixed and known["hidden_dropout"]:
        note = f"{chosen.architecture} has no hidden dropout; the source drops {known['hidden_dropout']:.0%}"
        output.changed("model.hidden_dropout", None, note)
    return config


def read_model_config(source: Source, draft: Draft) -> None:
    """Fill the `model` keys that the job itself leaves open."""
    from cfgx.syntax.hjson import loads

    config = loads(source.text, source.path)
    chosen = next((known for known in _CLASSES if known.model_type == config.get("model_type")), None)
    if config.get("model_type") == _OWN_TYPE:
        fields = tuple(_Field(name, (name,)) for name in Model.model_fields)
    else:
        fields = (*(chosen.fields if chosen else _encoder_fields(0)), _Field("sequence", (_SEQUENCE,)))
    for name, keys, default in fields:
        value = config.get(keys[0], default if chosen else None)
        if name == "activation" and chosen and isinstance(value, str):
            spelling = _ALIASES.get(value, value)
            value = next((ours for ours, theirs in chosen.activations.items() if theirs == spelling), value)
        _offer(draft, config, name, keys[0], value)
    for name, value in chosen.fixed.items() if chosen else ():
        _offer(draft, config, name, "model_type", value)
    shape = draft.plan.model
    if chosen and chosen.model_type == "gpt2" and shape.hidden:
        _offer(draft, config, "ffn", "n_inner", shape.ffn or 4 * shape.hidden)
    if chosen is None and config.get("model_type") != _OWN_TYPE:
        message = f"only the size of a {config.get('model_type')!r} model is read, not its architecture"
        draft.report(
            "warning",
            "unknown-model",
            message,
            config.where("model_type"),
            "Give the rest with --set model.KEY=VALUE.",
        )


def _offer(draft: Draft, config: Table, name: str, config_key: str, value: Any) -> None:
    key, current = f"model.{name}", draft.plan.get(f"model.{name}")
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
