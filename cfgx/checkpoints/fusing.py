"""Transformers 5 holds a layer's experts in two tensors, and renames a few modules. A `RunState` does not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfgx.models.architecture import MOST_LAYERS, Architecture
from cfgx.models.families import family_named
from cfgx.models.family import Family
from cfgx.models.weight_map import WeightBlock

from . import tensors
from .errors import mismatch, unsupported
from .state import LazyTensor, RunState, Slot


def described(config: Mapping[str, Any] | None) -> tuple[Family, Architecture] | None:
    """None for a model of no family, and for a config that lacks its sizes."""
    family = family_named(config.get("model_type")) if config else None
    if not (config and family):
        return None
    model = family.read(config)
    if not (model.hidden and model.heads and 0 < model.depth <= MOST_LAYERS):
        return None
    return family, model.completed()


def _places(config: Mapping[str, Any] | None) -> dict[str, WeightBlock]:
    """Where Transformers 5 holds each parameter that it does not hold under the same name."""
    if not (found := described(config)):
        return {}
    family, model = found
    names = [*family.shapes(model), f"{family.names.get('head')}.weight"]
    places = {name: family.in_transformers_5(model, name) for name in names}
    return {name: place for name, place in places.items() if place.name != name}


def unfused(state: RunState, config: Mapping[str, Any] | None = None) -> RunState:
    """With the names of `Family.shapes`, by its own config or else by this one."""
    parts: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for name, place in _places(state.config or config).items():
        parts[place.name].append((name, place.place))
    if parts.keys().isdisjoint([*state.parameters, *state.tied]):
        return state

    def part_of(name: str, tensor: LazyTensor, place: Any) -> LazyTensor:
        if len(place) == 1:
            return tensor
        experts = 1 + parts[name][-1][1][0]
        if len(tensor.shape) != 3 or tensor.shape[0] != experts:
            message = f"{name} has the shape {list(tensor.shape)}, and the model has {experts} experts"
            raise mismatch(state.folder, message)
        rows = range(tensor.shape[1])[place[1]]
        return tensors.narrow(tensors.select(tensor, place[0]), 0, min(rows.start, rows.stop), len(rows))

    parameters: dict[str, dict[Slot, LazyTensor]] = {}
    for name, slots in state.parameters.items():
        for part, place in parts.get(name, [(name, (slice(None),))]):
            parameters[part] = {slot: part_of(name, each, place) for slot, each in slots.items()}
    return _renamed(state, parameters, {name: [part for part, _ in own] for name, own in parts.items()})


def fused(state: RunState) -> RunState:
    """With the names and shapes that `named_parameters()` has in Transformers 5."""
    places = _places(state.config)
    members: dict[str, list[str]] = defaultdict(list)
    for name in state.parameters:
        members[places[name].name if name in places else name].append(name)
    parameters: dict[str, dict[Slot, LazyTensor]] = {}
    for name, parts in members.items():
        slots = state.parameters[parts[0]]
        if parts[0] not in places or len(places[parts[0]].place) == 1:
            parameters[name] = slots
            continue
        if any(state.parameters[part].keys() != slots.keys() for part in parts):
            message = (
                f"only some experts of {name} have optimizer state, and Transformers 5 holds them as one"
            )
            raise unsupported(state.folder, message, "Use --weights-only to convert only the weights.")
        experts: dict[Any, list[str]] = defaultdict(list)
        for part in (part for part in places if places[part].name == name):
            experts[places[part].place[0]].append(part)
        parameters[name] = {
            slot: tensors.stack(
                [
                    tensors.concatenate([state.parameters[part][slot] for part in own])
                    for own in experts.values()
                ]
            )
            for slot in slots
        }
    return _renamed(state, parameters, {name: [place.name] for name, place in places.items()})


def _renamed(
    state: RunState, parameters: dict[str, dict[Slot, LazyTensor]], names: Mapping[str, list[str]]
) -> RunState:
    groups = [
        group._replace(
            names=tuple(dict.fromkeys(new for old in group.names for new in names.get(old, [old])))
        )
        for group in state.groups
    ]
    tied = {names.get(name, [name])[0]: names.get(first, [first])[0] for name, first in state.tied.items()}
    return replace(state, parameters=parameters, groups=groups, tied=tied)
