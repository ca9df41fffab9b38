"""Whether a checkpoint is of a job's model. No tensor is read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isclose
from typing import Any, Literal, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.models.architecture import Architecture
from cfgx.models.family import Family

from .fusing import described, unfused
from .positions import is_buffer
from .state import JobFacts, LazyTensor, RunState

# These give the weights another meaning, though the shapes may be the same. Each has its value when unstated.
_STRUCTURE = {
    **dict.fromkeys(("family", "activation", "norm", "positions")),
    "norm_position": "before",
    "parallel_residual": False,
    "rope_fraction": 1.0,
    "rope_interleaved": False,
}
_SIZES = ("layers", "hidden", "heads", "kv_heads", "head_size", "rotary_size", "value_size", "experts")
# A run may be continued with other values of these, but is then another run.
_SETTINGS = {
    **dict.fromkeys(("norm_eps", "rope_base", "rope_factor", "rope_original_positions", "experts_per_token")),
    "rope_scaling": "none",
    "window": 0,
    "unwindowed_layers": (),
    "attention_scale": 1.0,
    "router": "softmax",
    "router_normalized": True,
    "router_scale": 1.0,
    "router_groups": 1,
}
_RECORDED = (
    "layers",
    "hidden",
    "heads",
    "kv_heads",
    "activation",
    "norm_eps",
    "rope_base",
    "experts_per_token",
)
_GELUS = {"gelu", "gelu-tanh"}
_USUAL_PADDING = 128


class Difference(NamedTuple):
    name: str
    """A tensor's, or a key of the Plan."""
    message: str
    hint: str = ""
    kind: Literal["trait", "vocabulary", "shape", "missing", "extra"] = "trait"


def differences(state: RunState, job: JobFacts) -> list[Difference]:
    """Why the job cannot load the checkpoint. Empty also where the job does not describe its model."""
    found = [each for each, is_structure in _other_traits(state, job) if is_structure]
    if model := described(job.config):
        try:
            state = unfused(state, job.config)
        except CfgxError as error:
            return [*found, Difference("model.experts", error.finding.message)]
        found += _other_tensors(with_roles(replace(state, config=job.config))[0], *model, job)
    return found


def changed_settings(state: RunState, job: JobFacts) -> list[Difference]:
    """What the job's model does otherwise with the same weights."""
    return [each for each, is_structure in _other_traits(state, job) if not is_structure]


def _other_traits(state: RunState, job: JobFacts) -> Iterator[tuple[Difference, bool]]:
    def other(field: str, saved: object, wanted: object) -> Difference:
        message = f"model.{field} is {saved} in the checkpoint, and {wanted} in the job"
        return Difference(f"model.{field}", message)

    one, two = described(state.config), described(job.config)
    types = [(config or {}).get("model_type") for config in (state.config, job.config)]
    is_comparable = one and two and one[0].translated and two[0].translated
    if all(types) and types[0] != types[1] and not is_comparable:
        message = f"its model_type is {types[0]}, and the job's is {types[1]}"
        yield Difference("model_type", message), True
        return
    saved, wanted = _traits(state.config, state.settings), _traits(job.config, job.plan)
    for field in (*_SIZES, *_STRUCTURE, *_SETTINGS):
        old, new = saved.get(field), wanted.get(field)
        if old is None or new is None or old == new:
            continue
        if isinstance(old, float) and isinstance(new, float) and isclose(old, new, rel_tol=1e-6):
            continue
        is_mild = field in _SETTINGS or (field == "activation" and {old, new} == _GELUS)
        yield other(field, old, new), not is_mild


def _traits(config: Mapping[str, Any] | None, plan: Mapping[str, Any]) -> dict[str, Any]:
    """The Plan's values come first: a Megatron checkpoint has them, and only borrows its job's config."""
    stated = {field: plan[f"model.{field}"] for field in _RECORDED if plan.get(f"model.{field}")}
    if not (config and (found := described(config))):
        return stated
    family, model = found
    own = {field: value for field, value in family.traits(config).values.items() if value is not None}
    if {stated.get("activation"), own.get("activation")} == _GELUS:
        del stated["activation"]  # which of them Megatron runs depends on its kernels
    return _STRUCTURE | _SETTINGS | own | {field: getattr(model, field) for field in _SIZES} | stated


def _other_tensors(
    state: RunState, family: Family, model: Architecture, job: JobFacts
) -> Iterator[Difference]:
    saved = {name: tuple(slots["weight"].shape) for name, slots in state.parameters.items()}
    embedding = _name_of(family, "embedding")
    rows = saved[embedding][0] if saved.get(embedding) else model.vocab
    if model.vocab and (job.config or {}).get("vocab_size") and rows + padding_for(rows, job) != model.vocab:
        message = f"{embedding} has {rows} rows, and the job's vocabulary has {model.vocab}"
        hint = f"If that is padding, give the job a vocabulary of {rows}: those rows are in the softmax."
        yield Difference(embedding, message, hint, "vocabulary")
    shapes = family.shapes(model._replace(vocab=rows))
    for name in (name for name in shapes if saved.get(name, shapes[name]) != shapes[name]):
        message = f"{name} has the shape {list(saved[name])}, and the job's has {list(shapes[name])}"
        yield Difference(name, message, kind="shape")
    if not _is_stock(job.config, family):
        return  # another head, whose tensors cfgx does not know
    for name in (name for name in shapes if name not in saved):
        problem = f"it ties {name} to {state.tied[name]}" if name in state.tied else f"it lacks {name}"
        yield Difference(name, f"{problem}, which the job's model has as a tensor of its own", kind="missing")
    for name in (name for name in saved if name not in shapes):
        is_head = model.tied and name == _name_of(family, "head")
        problem = "which the job ties to the embedding" if is_head else "which the job's model lacks"
        yield Difference(name, f"it has {name}, {problem}", kind="extra")


def _is_stock(config: Mapping[str, Any] | None, family: Family) -> bool:
    return (config or {}).get("architectures") in (None, [], [family.class_name])


def _name_of(family: Family, role: str) -> str:
    return f"{family.names.get(role)}.{'bias' if role == 'head_bias' else 'weight'}"


def padding_for(rows: int, job: JobFacts) -> int:
    """The rows that Megatron adds to a vocabulary. Other frameworks take the size that they are given."""
    extra = ((job.config or {}).get("vocab_size") or rows) - rows
    most = _USUAL_PADDING * (job.plan.get("parallel.tensor") or 1)
    return extra if job.dialect == "megatron" and 0 < extra < most else 0


def vocabulary_names(state: RunState) -> list[str]:
    """The parameters that have a row for each token."""
    found = described(state.config)
    names = [_name_of(found[0], role) for role in ("embedding", "head", "head_bias")] if found else []
    return [name for name in names if name in state.parameters]


def vocabulary_rows(state: RunState) -> int | None:
    """With its padding."""
    return next((state.parameters[name]["weight"].shape[0] for name in vocabulary_names(state)), None)


def with_roles(state: RunState) -> tuple[RunState, dict[str, LazyTensor]]:
    """With buffers and tied weights told from parameters, by the config. Also gives the tied copies."""
    if not (found := described(state.config)):
        return state, {}
    family, model = found
    shapes, embedding = family.shapes(model), _name_of(family, "embedding")
    ties = {_name_of(family, "head"): embedding} if model.tied and _is_stock(state.config, family) else {}
    if model.encoder_decoder:
        ties |= {f"{stack}.embed_tokens.weight": embedding for stack in ("encoder", "decoder")}
    if model.head_bias and family.names["head_bias"] != family.names["head"]:
        ties[f"{family.names['head']}.bias"] = _name_of(family, "head_bias")
    parameters, buffers, tied, copies = dict(state.parameters), dict(state.buffers), dict(state.tied), {}
    for name, slots in state.parameters.items():
        if name not in shapes and len(slots) == 1 and _is_buffer(name, slots["weight"]):
            buffers[name] = parameters.pop(name)["weight"]
    for name, first in ties.items():
        if tied.get(first) == name:  # the source has it under its second name
            parameters = {first if own == name else own: slots for own, slots in parameters.items()}
            del tied[first]
        if first not in parameters or len(parameters.get(name, ())) > 1:
            continue
        if name in parameters:
            copies[name] = parameters.pop(name)["weight"]
        tied[name] = first
    return replace(state, parameters=parameters, buffers=buffers, tied=tied), copies


def _is_buffer(name: str, tensor: LazyTensor) -> bool:
    """Older releases of GPT-2 and its kin also saved their causal mask, and the value that fills it."""
    return is_buffer(name, tensor) or (name.endswith("bias") and len(tensor.shape) in (0, 4))
