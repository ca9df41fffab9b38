"""Reads a user's own save, a written job's `step-N`, and a converted folder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError

from ... import tensors
from ...errors import NOT_WHOLE, mismatch, not_whole, unsupported
from ...fusing import described
from ...identity import vocabulary_names
from ...listed_names import listed_order, with_listed_groups
from ...matching import Shape
from ...positions import is_buffer, model_order, named_states, spared_names
from ...spans import nbytes, read_bytes
from ...state import JobFacts, Layout, LazyTensor, LossScale, Omission, Progress, RunState
from ...storage import torch_files, weights
from ...storage.files import read_json, reading
from .fused import by_role, evident_tensor_size, fused_names
from .masters import load_masters
from .notes import Notes, load_notes
from .optimizer_files import load_optimizer
from .places import Places, find_places, newest_step

_LAYER_LISTS = ("layers", "layer", "h", "block")
_FINGERPRINT_BYTES = 256
_VOCABULARY_BLOCK = 64

locate = newest_step


def read(folder: Path, job: JobFacts) -> RunState:
    notes, places = load_notes(folder), find_places(folder)
    if notes and notes.names and not places.optimizer:
        raise not_whole(folder / "optimizer", "the folder is missing")
    configs = (places.model.parent / "config.json", folder / "config.json")
    config = next((read_json(path) for path in configs if path.is_file()), None)
    entries = weights.load(places.model)
    order = model_order((n for n in entries if not is_buffer(n, entries[n])), config or job.config)
    saved = load_optimizer(places.optimizer) if places.optimizer else None
    state = RunState("colossalai booster", folder, {}, config=config)
    state.tied = _tied(entries, order, config or job.config, notes, saved)
    state.buffers = {name: tensor for name, tensor in entries.items() if is_buffer(name, tensor)}
    for name in order or _by_layer([name for name in entries if name not in state.buffers]):
        if name not in state.tied:
            state.parameters[name] = {"weight": entries[name]}
    if notes:
        state.layout = Layout(notes.data, notes.tensor, notes.pipeline)
    if places.optimizer and saved:
        is_ordered = order is not None or places.model.suffix != ".safetensors"
        try:
            state = _with_optimizer(state, places.optimizer, saved, job, notes, is_ordered)
        except CfgxError as error:
            if error.finding.code == NOT_WHOLE:
                raise
            state.refusal = error
    if order is None and not notes:
        trained = {name for group in state.groups for name in group.names}
        for name in [name for name, first in state.tied.items() if saved and first not in trained]:
            state.parameters[name] = {"weight": entries[name]}  # merely equal, as each layer's mask is
            del state.tied[name]
    _add_masters(state, notes)
    _cut_padding(state)
    state.progress = state.progress._replace(
        schedule_step=_schedule_step(state, places, job, notes), loss_scale=_loss_scale(state, notes)
    )
    return state


def _by_layer(names: list[str]) -> list[str]:
    """In the saved order, but for the layers, which a pipeline's stages list in any order."""
    first_seen: dict[tuple[str, ...], int] = {}

    def place(name: str) -> list[int]:
        parts = tuple(name.split("."))
        return [
            int(part)
            if at and part.isdigit() and parts[at - 1] in _LAYER_LISTS
            else first_seen.setdefault(parts[: at + 1], len(first_seen))
            for at, part in enumerate(parts)
        ]

    return sorted(names, key=place)


def _tied(
    entries: Mapping[str, LazyTensor],
    order: list[str] | None,
    config: Mapping[str, Any] | None,
    notes: Notes | None,
    optimizer: Mapping[str, Any] | None,
) -> dict[str, str]:
    """A save from GPUs, or in shards, keeps no trace of a tie but the equal values."""
    if notes and notes.is_converted:
        return dict(notes.tied)
    surplus = Counter(tensor.shape for tensor in entries.values())
    surplus -= Counter(_state_shapes(optimizer) if optimizer else ())
    model = described(config) if order else None
    known = set(notes.names) if notes else model[0].shapes(model[1]).keys() if model else set()
    tied: dict[str, str] = {}
    firsts: dict[tuple[object, ...], str] = {}
    for name in sorted(order or entries, key=lambda name: name not in known):
        tensor = entries[name]
        if tensor.shape in surplus and not is_buffer(name, tensor):
            start = bytes(read_bytes(tensor, 0, min(nbytes(tensor), _FINGERPRINT_BYTES)))
            first = firsts.setdefault((tensor.shape, start), name)
            may_be_copy = name not in known and (known or optimizer or tensor is entries[first])
            if first != name and may_be_copy and tensors.same_bits(tensor, entries[first]):
                tied[name] = first
    return tied


def _with_optimizer(
    state: RunState, path: Path, saved: dict[str, Any], job: JobFacts, notes: Notes | None, is_ordered: bool
) -> RunState:
    shapes = {name: slots["weight"].shape for name, slots in state.parameters.items()}
    spared, flat = spared_names(shapes, job), _flat_experts(saved, shapes)
    if notes:
        saved = _with_names(path, saved, notes, shapes | flat)
    elif job.native.get("plugin") == "TorchFSDPPlugin":
        raise unsupported(
            path,
            "TorchFSDPPlugin numbers its optimizer states differently",
            "Use --weights-only to convert only the weights.",
        )
    if order := None if notes else listed_order(state.folder, shapes):
        shapes, is_ordered = {name: shapes[name] for name in order}, True
        state = replace(state, parameters={name: state.parameters[name] for name in order} | state.parameters)
    named = saved if notes else with_listed_groups(state.folder, saved, shapes | flat)
    found = named_states(path, named, shapes | flat, spared, is_ordered=is_ordered)
    for name in flat.keys() & found.slots.keys():
        found.slots[name] = {
            slot: tensors.reshape(each, shapes[name]) for slot, each in found.slots[name].items()
        }
    state = replace(
        state,
        parameters={name: slots | found.slots.get(name, {}) for name, slots in state.parameters.items()},
        optimizer=found.optimizer,
        groups=found.groups,
        progress=Progress(optimizer_step=found.step),
        omissions=found.omissions,
    )
    _restore_fused(state, job, notes)
    return state


def _flat_experts(saved: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """MoeHybridParallelPlugin leaves an expert's states flat where no other rank has a share of them."""
    unknown = set(_state_shapes(saved)) - set(shapes.values())
    flat = {name: (prod(shape),) for name, shape in shapes.items() if ".experts." in name}
    return {name: shape for name, shape in flat.items() if shape in unknown}


def _state_shapes(saved: Mapping[str, Any]) -> list[Shape]:
    """One for each parameter that has a state."""
    held = (own.get("exp_avg") or own.get("momentum_buffer") for own in saved["state"].values())
    return [tensor.shape for tensor in held if tensor]


def _with_names(
    path: Path, saved: Mapping[str, Any], notes: Notes, shapes: Mapping[str, Shape]
) -> dict[str, Any]:
    """And without the rows by which the Booster pads a vocabulary. They are outside its softmax."""
    if sum(len(group["params"]) for group in saved["param_groups"]) != len(notes.names):
        raise mismatch(path, f"it does not have the {len(notes.names)} parameters that booster.json lists")
    for name in (name for name in notes.names if name not in shapes):
        raise not_whole(path.parent.parent, f"the model's weights lack {name}")

    def unpadded(value: Any, shape: Shape) -> Any:
        is_padded = isinstance(value, LazyTensor) and value.shape[1:] == shape[1:] and value.shape > shape
        return tensors.narrow(value, 0, 0, shape[0]) if is_padded and shape else value

    return {
        "state": {
            number: {key: unpadded(value, shapes[notes.names[number]]) for key, value in own.items()}
            for number, own in saved["state"].items()
        },
        "param_groups": [
            {**group, "param_names": [notes.names[number] for number in group["params"]]}
            for group in saved["param_groups"]
        ],
    }


def _restore_fused(state: RunState, job: JobFacts, notes: Notes | None) -> None:
    fused = {name: state.parameters[name] for name in fused_names(state.parameters)}
    if all(len(slots) == 1 for slots in fused.values()):
        return
    ranks = state.layout.tensor if notes else evident_tensor_size(fused)
    if ranks is None and job.native.get("plugin"):
        ranks = 1 if job.native["plugin"] == "GeminiPlugin" else job.plan.get("parallel.tensor")
    if ranks is None:
        message = f"the states of {next(iter(fused))} depend on the tensor size, which was not saved"
        raise unsupported(state.folder, message, "Give the job that saved it with --job.")
    state.layout = state.layout._replace(tensor=ranks)
    for slots in fused.values():
        slots |= {slot: by_role(tensor, ranks) for slot, tensor in slots.items() if slot != "weight"}


def _add_masters(state: RunState, notes: Notes | None) -> None:
    parameters = state.parameters
    if notes and notes.is_converted:
        for name, dtype in (notes.rounded or {}).items():
            master = parameters[name]["weight"]
            parameters[name] |= {"weight": tensors.cast(master, dtype), "master": master}
        return
    halves = [name for name, slots in parameters.items() if slots["weight"].dtype in ("float16", "bfloat16")]
    if notes and halves:
        shapes = {name: slots["weight"].shape for name, slots in parameters.items()}
        for name, master in load_masters(state.folder, shapes, state.tied, fused_names(parameters)).items():
            parameters[name]["master"] = master
        for name in (name for name in halves if "master" not in parameters[name]):
            # Where the moments have 32 bits, so has the weight that they update.
            if any(tensor.dtype == "float32" for tensor in parameters[name].values()) and _any_master(state):
                raise not_whole(state.folder, f"a masters-RANK.pt is missing, with {name}")
        if not (state.folder / "masters-0.pt").exists():
            raise not_whole(state.folder / "masters-0.pt", "the file is missing")
    elif halves and state.optimizer:
        why = "the Booster does not save them, so they start from the 16-bit weights, as in its own resume"
        state.omissions.append(Omission("fp32 masters", why))


def _any_master(state: RunState) -> bool:
    return any("master" in slots for slots in state.parameters.values())


def _cut_padding(state: RunState) -> None:
    """MoeHybridParallelPlugin saves the rows by which it pads a vocabulary. They are outside its softmax."""
    model = described(state.config)
    for name in vocabulary_names(state) if model and model[1].experts else ():
        slots, rows = state.parameters[name], (state.config or {}).get("vocab_size")
        if rows and slots["weight"].shape[0] > rows and not slots["weight"].shape[0] % _VOCABULARY_BLOCK:
            slots |= {slot: tensors.narrow(tensor, 0, 0, rows) for slot, tensor in slots.items()}


def _schedule_step(state: RunState, places: Places, job: JobFacts, notes: Notes | None) -> int | None:
    if places.scheduler is None:
        if notes and not notes.is_converted:
            raise not_whole(state.folder / "scheduler.pt", "the file is missing")
        return None
    saved, count = torch_files.load(places.scheduler), 0
    with reading(places.scheduler):
        # ColossalAI's schedulers of two stages stop counting where the second one starts.
        while saved:
            count += max(saved.get("last_epoch", 0), 0)
            saved = saved.get("after_scheduler_dict") if saved.get("finished") else None
    if notes or job.native.get("schedule_counts_steps"):
        return count
    updates = state.progress.optimizer_step
    if job.native:
        return None  # the Plan's schedule counts updates
    if updates not in (None, count):
        why = (
            f"the scheduler was stepped {count} times in {updates} updates; give --job so that cfgx can "
            "determine what it counts"
        )
        state.omissions.append(Omission("the schedule's unit", why, True))
    return count


def _loss_scale(state: RunState, notes: Notes | None) -> LossScale | None:
    """Only a written job saves it."""
    path = state.folder / "scaler.pt"
    is_fp16 = any(slots["weight"].dtype == "float16" for slots in state.parameters.values())
    if not notes or notes.is_converted or not (is_fp16 or path.exists()):
        return None
    saved = torch_files.load(path)
    with reading(path):
        scale = float(tensors.item(saved["scale"]))
        if "counters" not in saved:
            return LossScale(scale, saved["_growth_tracker"])
        good_steps, overflows = saved["counters"]
        return LossScale(scale, good_steps, max(saved["hysteresis"] - overflows, 0))
