"""What a file in `families/` states: one Transformers class, in terms of the neutral description."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from . import parameters
from .architecture import Architecture, is_gated
from .config_keys import ConfigKey, ConfigPart, ModelConfig, Traits, read_keys
from .parameters import ModelParameter
from .weight_map import WeightBlock, numbered, split_numbers

# The Plan's name of each activation, and that in a config.json.
PLAIN_ACTIVATIONS = {"gelu": "gelu", "gelu-tanh": "gelu_new", "relu": "relu", "squared-relu": "relu2"}
GATED_ACTIVATIONS = {"swiglu": "silu", "geglu": "gelu", "quick-geglu": "quick_gelu"}
_SAME_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new", "swish": "silu"}
# The sizes that each family's small model starts from.
SMALL = {
    "vocab_size": 128,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 16,
}
# `Family.order` of Llama, and of the classes that were derived from it.
USUAL_ORDER = """
    model lm_head embed_tokens layers norm self_attn mlp block_sparse_moe input_layernorm
    post_attention_layernorm pre_feedforward_layernorm post_feedforward_layernorm final_layernorm
    q_proj k_proj v_proj q_a_proj q_a_layernorm q_b_proj kv_a_proj_with_mqa kv_a_layernorm kv_b_proj
    o_proj dense qkv_proj q_norm k_norm gate experts shared_expert shared_experts shared_expert_gate
    gate_proj up_proj gate_up_proj down_proj w1 w2 w3 fc1 fc2 c_fc c_proj
"""
EXPERTS_FIRST = USUAL_ORDER.replace("gate experts", "experts gate")


class ConfigTraits(NamedTuple):
    """What a config.json says of its model, by the fields of the Plan's `model` section."""

    values: dict[str, Any]
    sources: dict[str, tuple[str, ...]]
    """For each field, the keys that decide it, stated or not. None decides what the class always does."""
    faults: dict[str, str]
    """Each stated key that cannot be read, and why."""


class Family(NamedTuple):
    """The models of one `model_type`."""

    model_type: str
    class_name: str
    fixed: Mapping[str, object]
    """What the class always does, by the fields of the Architecture or of the Plan's `model` section."""
    keys: tuple[ConfigKey, ...]
    """What its config.json chooses, in the order in which a config is written."""
    names: Mapping[str, str]
    """The module for each role of `parameters`, with * for a layer's and an expert's number.

    Roles that share a module are fused in it. In a decoder after an encoder, a role starts with `decoder.`.
    """
    small: ModelConfig
    """The config.json of a model that trains in moments on a CPU, and has each of the family's traits."""
    parts: tuple[ConfigPart, ...] = ()
    """The traits that no single key holds as the Plan does. They are read and written after `keys`."""
    neutral: ModelConfig = MappingProxyType({})
    """Keys that the Plan has nothing for, each with the value at which it leaves the model as it is."""
    ignored: tuple[str, ...] = ()
    """Keys of published configs that the class does not use in training."""
    transposed: bool = False
    """Whether its layers' matrices have a row for each input, as Conv1D's do."""
    fused_by_head: bool = False
    """Whether a fused projection has each head's query, key and value together, and not all queries first."""
    renamed_in_5: tuple[tuple[str, str], ...] = ()
    """The parts of its parameters' names that Transformers 5 spells otherwise."""
    order: str = USUAL_ORDER
    """The parts of its modules' names. Of two modules in one parent, the first here is registered first."""
    order_in_5: str = ""
    """The same, where Transformers 5 has another order."""
    translated: bool = False
    """Whether the Plan describes it fully, so that `convert` reads it. If not, it is only counted."""

    @property
    def activations(self) -> Mapping[str, str]:
        return GATED_ACTIVATIONS if self.fixed.get("gated") else PLAIN_ACTIVATIONS

    def chooses(self, field: str) -> bool:
        """Whether its config.json has a key for this field."""
        return any(key.field == field for key in self.keys)

    def may_have(self, activation: str | None) -> bool:
        """Whether a model with this activation, by its name in the Plan, could be of this family."""
        return activation is None or is_gated(activation) == bool(self.fixed.get("gated"))

    def read(self, config: ModelConfig) -> Architecture:
        """The shapes alone. A value of the wrong type counts as not stated."""
        model = read_keys(config, self.keys, self.fixed)
        found = ConfigTraits(model._asdict(), {}, {})
        self._read_parts(config, found)
        return Architecture(**{field: found.values[field] for field in Architecture._fields})

    def traits(self, config: ModelConfig) -> ConfigTraits:
        """The whole model, with the class's default for each key that the config lacks."""
        found = ConfigTraits({"output_init": "plain", **self.fixed}, {}, {})
        for each in self.keys:
            key = next((key for key in (each.key, *each.also) if key in config), each.key)
            value = config.get(key, each.default)
            if value is None and each.times_hidden and type(found.values.get("hidden")) is int:
                value = each.times_hidden * found.values["hidden"]
            if each.field == "activation" and isinstance(value, str):
                value = self._activation_named(value)
            found.values[each.field], found.sources[each.field] = value, (key,)
            for other in each.also:
                if config.get(other, value) != value:
                    found.faults[other] = f"it contradicts {key}"
        self._read_parts(config, found)
        return found

    def config_for(self, model: Traits) -> dict[str, Any]:
        """The config.json that comes nearest to a model. `traits` tells how near that is."""
        config: dict[str, Any] = {"model_type": self.model_type, "architectures": [self.class_name]}
        for each in self.keys:
            value = model.get(each.field)
            if each.field == "activation":
                value = self.activations.get(str(value))
            if value is not None and not (type(value) is int and value == 0):
                config.setdefault(each.key, value)
        for part in self.parts:
            config |= part.write(model)
        return config

    def _activation_named(self, spelling: str) -> str:
        spelling = _SAME_ACTIVATIONS.get(spelling, spelling)
        other = f"{spelling}-glu" if self.fixed.get("gated") else spelling
        return next((ours for ours, theirs in self.activations.items() if theirs == spelling), other)

    def _read_parts(self, config: ModelConfig, found: ConfigTraits) -> None:
        for part in self.parts:
            try:
                values = part.read(config, found.values)
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                why = str(error) if isinstance(error, ValueError) else "a value is of the wrong type"
                found.faults.update({key: why for key in part.keys if config.get(key) is not None})
            else:
                found.values.update(values)
                found.sources.update(dict.fromkeys(values, part.keys))

    def shapes(self, model: Architecture) -> dict[str, tuple[int, ...]]:
        """Each parameter of a completed `model`, as `named_parameters()` of Transformers 4 gives it."""
        shapes: dict[str, tuple[int, ...]] = {}
        for parameter, numbers in _all_parameters(model):
            name = f"{numbered(self.names[parameter.role], numbers)}.{parameter.kind}"
            rows, *columns = parameter.shape
            shapes[name] = (rows + shapes.get(name, (0,))[0], *columns)
        if self.transposed:
            layers = self.names["attention.output"].partition("*")[0]
            shapes |= {name: shape[::-1] for name, shape in shapes.items() if name.startswith(layers)}
        return shapes

    def in_order(self, names: Iterable[str], transformers: int = 4) -> list[str] | None:
        """These parameters as `named_parameters()` lists them. None if one is not of this family."""
        order = self.order_in_5 if transformers >= 5 and self.order_in_5 else self.order
        # A module's own parameters come before its children, and the head of another task comes last.
        words = f"weight bias {order} score classifier qa_outputs".split()
        places = {word: place for place, word in enumerate(words)}
        try:
            return sorted(
                names, key=lambda name: [int(p) if p.isdigit() else places[p] for p in name.split(".")]
            )
        except KeyError:
            return None

    def in_transformers_5(self, model: Architecture, name: str) -> WeightBlock:
        """Where Transformers 5 holds one of `shapes`. It has all of a layer's experts in two tensors."""
        pattern, numbers = split_numbers(name.rpartition(".")[0])
        width, whole = model.expert_ffn, slice(None)
        index: tuple[int | slice, ...] = (whole,)
        for role, fused, rows in (
            ("expert.gate", "gate_up_proj", slice(width)),
            ("expert.up", "gate_up_proj", slice(width, None)),
            ("expert.down", "down_proj", whole),
        ):
            if self.names.get(role) == pattern:
                name, index = f"{name.partition('.experts.')[0]}.experts.{fused}", (numbers[1], rows)
        for old, new in self.renamed_in_5:
            name = name.replace(old, new)
        return WeightBlock(name, index)


def under(prefix: str, names: Mapping[str, str]) -> dict[str, str]:
    """Roles whose modules are all inside the module `prefix`."""
    return {role: f"{prefix}.{name}" for role, name in names.items()}


def _all_parameters(model: Architecture) -> Iterator[tuple[ModelParameter, tuple[int, ...]]]:
    """Each with the numbers of its layer and its expert."""
    yield from ((each, ()) for each in parameters.before_layers(model))
    for layer in range(model.layers):
        yield from ((each, (layer,)) for each in parameters.in_layer(model, layer))
        for expert in range(model.experts if model.has_experts(layer) else 0):
            yield from ((each, (layer, expert)) for each in parameters.in_expert(model))
    for layer in range(model.decoder_layers):
        for each in parameters.in_layer(model, model.layers + layer):
            yield each._replace(role=f"decoder.{each.role}"), (layer,)
    yield from ((each, ()) for each in parameters.after_layers(model))
