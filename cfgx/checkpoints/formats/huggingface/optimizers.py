"""Gives a model's parameters the states of the Trainer's optimizer, which only FSDP saves under names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError

from ... import tensors
from ...errors import mismatch, unsupported
from ...fusing import fused, unfused
from ...listed_names import ASK_FOR_NAMES, listed_order, with_listed_groups
from ...positions import NamedStates, model_order, named_states
from ...state import JobFacts, LazyTensor, RunState
from ...storage import weights
from ...storage.pickles import Record
from .groups import FIFTH, release_of, spared_by_trainer
from .order import declared_order


def with_named_states(state: RunState, path: Path, saved: Mapping[str, Any]) -> RunState:
    names = [name for group in saved["param_groups"] for name in group["params"]]
    numbers = {name: number for number, name in enumerate(names)}
    for name in [*names, *saved["state"]]:
        if name not in state.parameters or name not in numbers:
            raise mismatch(
                path, f"it has the state of {name}, which the model or the optimizer's groups lack"
            )
    groups = [
        {**group, "params": [numbers[name] for name in group["params"]], "param_names": group["params"]}
        for group in saved["param_groups"]
    ]
    states = {numbers[name]: own for name, own in _updated(path, saved["state"]).items()}
    for name, own in saved["state"].items():
        shape = state.parameters[name]["weight"].shape
        if any(isinstance(each, LazyTensor) and each.shape not in ((), shape) for each in own.values()):
            raise unsupported(
                path,
                f"the state of {name} does not have its shape",
                "Use --weights-only to convert only the weights.",
            )
    shapes = {name: slots["weight"].shape for name, slots in state.parameters.items()}
    return _with_copies_tied(
        _with(state, named_states(path, {"state": states, "param_groups": groups}, shapes))
    )


def with_numbered_states(state: RunState, path: Path, saved: Mapping[str, Any], job: JobFacts) -> RunState:
    states, groups = _updated(path, saved["state"]), saved["param_groups"]
    moments = [each for own in states.values() for each in own.values() if isinstance(each, LazyTensor)]
    # Transformers 5 saves each expert's weights apart, but the optimizer's state as the model holds it.
    has_stacks = any(len(each.shape) == 3 for each in moments)
    state = fused(unfused(state)) if has_stacks else state
    ran_on = job.release if job.dialect == "huggingface" else None
    release = FIFTH if has_stacks else release_of((state.config or {}).get("transformers_version"), ran_on)
    order = _order(state, release[0], job)
    shapes = {name: state.parameters[name]["weight"].shape for name in order or state.parameters}
    if states:
        groups = with_listed_groups(state.folder, saved, shapes)["param_groups"]
    else:  # no state can be mixed up, and the groups' members do not matter
        groups = [{**group, "params": [], "param_names": []} for group in groups]
    everything = shapes | {name: each.shape for name, each in state.buffers.items()}
    spared = spared_by_trainer(everything, state.config, job, release) & shapes.keys()
    try:
        found = named_states(
            path, {"state": states, "param_groups": groups}, shapes, spared, is_ordered=bool(order)
        )
    except CfgxError as error:
        if "fits both" in error.finding.message and job.dialect != "huggingface":
            by_job = (
                "If all parameters are trained, give the job whose script defines the model with --job, "
                "which may identify them."
            )
            raise unsupported(path, error.finding.message, f"{by_job} {ASK_FOR_NAMES}") from None
        raise
    ordered = {name: state.parameters[name] for name in shapes} | state.parameters
    return _with(replace(state, parameters=ordered), found)


def _order(state: RunState, major: int, job: JobFacts) -> list[str] | None:
    """That of `named_parameters()`, of the trained ones at least. None where nothing tells it."""
    if names := listed_order(state.folder, state.parameters):
        return names
    file = weights.find(state.folder)
    if file is not None and file.suffix == ".bin":
        return list(state.parameters)
    by_family = model_order(state.parameters, state.config, major)
    return by_family or declared_order(state.parameters, job.native.get("modules", ()))


def _updated(path: Path, states: Mapping[Any, Any]) -> dict[Any, Any]:
    """A state at step 0 is as good as none."""
    for own in states.values():
        for key, value in own.items():
            is_rounded = isinstance(value, LazyTensor) and key != "step" and "int" in value.dtype
            if is_rounded or isinstance(value, Record | dict):
                hint = (
                    "cfgx converts only the plain optimizer state of Adam and SGD. Use --weights-only to "
                    "convert only the weights."
                )
                raise unsupported(
                    path, f"its optimizer keeps {key} in a form of its own, such as 8 bits", hint
                )
    return {key: own for key, own in states.items() if tensors.item(own.get("step")) != 0}


def _with(state: RunState, found: NamedStates) -> RunState:
    return replace(
        state,
        parameters={name: slots | found.slots.get(name, {}) for name, slots in state.parameters.items()},
        optimizer=found.optimizer,
        groups=found.groups,
        progress=state.progress._replace(optimizer_step=found.step),
        omissions=[*state.omissions, *found.omissions],
    )


def _with_copies_tied(state: RunState) -> RunState:
    """FSDP saves a tied weight under each of its names, and its state under the first."""
    trained = [name for group in state.groups for name in group.names]
    parameters, tied = dict(state.parameters), dict(state.tied)
    for name in sorted(state.parameters.keys() - set(trained)):
        weight = parameters[name]["weight"]
        alike = (
            each
            for each in trained
            if len(weight.shape) > 1 and parameters[each]["weight"].shape == weight.shape
        )
        if first := next(
            (each for each in alike if tensors.same_bits(weight, parameters[each]["weight"])), None
        ):
            tied[name] = first
            del parameters[name]
    return replace(state, parameters=parameters, tied=tied)
