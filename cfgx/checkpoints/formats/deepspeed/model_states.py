"""The tensors of all model-parallel ranks, each told to be a parameter, a buffer or a further name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError

from ...errors import mismatch, unsupported
from ...state import JobFacts, Layout, LazyTensor, Omission
from ...tensors import cast, zeros
from . import files, layers
from .autotp import Cuts
from .optimizers import Optimized, Slots, join_stages, kind_of
from .partitions import Partitions, join_shares, load_partitions, mapped_names, read_partitions, spreads
from .universal import load_whole, read_universal
from .unsharded import read_unsharded, torch_state

Saved = dict[str, Any]
"""A model-states file."""
_HALF_SECTIONS = {"bf16": "bfloat16", "bfloat16": "bfloat16", "fp16": "float16"}


@dataclass
class Model:
    optimized: Optimized = field(default_factory=Optimized)
    parameters: dict[str, Slots] = field(default_factory=dict)
    buffers: dict[str, LazyTensor] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)
    layout: Layout = field(default_factory=Layout)
    is_universal: bool = False


def is_piped(saved: Saved) -> bool:
    return saved["module"] is None


def read_model(path: Path, first: Saved, job: JobFacts) -> Model:
    """`first` is the first rank's file, at `path`."""
    folder, size = path.parent, first.get("mp_world_size", 1)
    paths = [folder / files.model_file(rank, 0 if _is_stage_3(path) else None) for rank in range(size)]
    ranks = {path: first} | {other: _load_beside(other, first) for other in paths[1:]}
    is_universal = (folder / files.UNIVERSAL).is_dir() and not files.matching(folder, files.OPTIMIZER_FILE)
    if is_universal:
        model = _read_universal(ranks)
    elif is_piped(first):
        model = _read_pipeline(ranks, job)
    else:
        model = _read_tensor_ranks(ranks, job)
    tensor, pipeline = (1, size) if is_piped(first) else (size, 1)
    if not is_universal:
        stage = model.optimized.stage if _is_zero(first) else 0
        model.layout = Layout(first["dp_world_size"], tensor, pipeline, 1, stage)
    model.is_universal = is_universal
    return model


def _is_zero(saved: Saved) -> bool:
    return bool(saved.get("param_shapes"))


def _is_stage_3(path: Path) -> bool:
    return path.name.startswith("zero_pp_rank")


def _load_beside(path: Path, first: Saved) -> Saved:
    saved = files.load_dict(path)
    if saved["global_steps"] != first["global_steps"]:
        steps = f"step {saved['global_steps']}, and the first rank's of step {first['global_steps']}"
        raise mismatch(path, f"it is from {steps}")
    return saved


def _partitions(ranks: Mapping[Path, Saved]) -> list[Partitions]:
    path, first = next(iter(ranks.items()))
    return [load_partitions(path.parent, rank, first["dp_world_size"]) for rank in range(len(ranks))]


def _read_tensor_ranks(ranks: Mapping[Path, Saved], job: JobFacts) -> Model:
    path, first = next(iter(ranks.items()))
    cuts = Cuts(path, first.get("universal_checkpoint_info")) if len(ranks) > 1 else None
    shares = _shares(ranks)
    grid = _partitions(ranks) if _is_zero(first) else []
    for rank, (model, (own_path, saved)) in enumerate(zip(shares, ranks.items(), strict=True)):
        if grid:
            model.optimized = read_partitions(grid, rank, saved["param_shapes"])
        else:
            model.optimized = _unsharded(own_path, saved, model.parameters, job)
        _with_states(own_path, model, first)
    return _joined(shares, cuts) if cuts else shares[0]


def _joined(shares: Sequence[Model], cuts: Cuts) -> Model:
    model = shares[0]
    model.parameters = {
        name: {slot: cuts.join(name, [share.parameters[name][slot] for share in shares]) for slot in slots}
        for name, slots in model.parameters.items()
    }
    return model


def _read_pipeline(ranks: Mapping[Path, Saved], job: JobFacts) -> Model:
    path, first = next(iter(ranks.items()))
    saved_layers = layers.load_layers(path.parent)
    buffers = [name for saved in ranks.values() for name in saved["buffer_names"]]
    # In bf16 a pipeline's optimizer is partitioned at stage 0 too.
    is_partitioned = _is_zero(first) or "base_optimizer_state" in (first["optimizer"] or {})
    grid = _partitions(ranks) if is_partitioned else []
    listed: list[Any] = [
        saved["param_shapes"] or mapped_names(own) for saved, own in zip(ranks.values(), grid, strict=False)
    ]
    known = [name for groups in listed for group in groups for name in group]
    if written := layers.written_tie(saved_layers):
        del saved_layers[0]["table.weight"]
    weights = layers.named_weights(path.parent, saved_layers, [*known, *written, *buffers])
    model = _sort(weights, buffers, first)
    if not _is_zero(first):
        listed = [[{name: weights[name].shape for name in group} for group in groups] for groups in listed]
    if is_partitioned:
        stages = [read_partitions([own], 0, shapes) for own, shapes in zip(grid, listed, strict=True)]
    else:
        stages = _unsharded_stages(ranks, model.parameters, job)
    model.optimized = join_stages(stages)
    return _with_states(path, model, first)


def _read_universal(ranks: Mapping[Path, Saved]) -> Model:
    path, first = next(iter(ranks.items()))
    zero = path.parent / files.UNIVERSAL
    optimized = read_universal(zero, list(ranks.values()))
    if is_piped(first):
        model = Model(tied=dict(first.get("shared_params") or {}))
        why = "ds_to_universal keeps only a pipeline's trained parameters"
        if lost := [name for saved in ranks.values() for name in saved["buffer_names"]]:
            raise unsupported(
                path,
                f"it lacks the buffer {lost[0]}: {why}",
                "Give the checkpoint from which ds_to_universal made this one.",
            )
        model.omissions.append(Omission("frozen parameters, if there were any", why))
    else:
        shares = _shares(ranks)
        model = shares[0]
        for name, slots in model.parameters.items():
            weight, file = slots["weight"], zero / name / "fp32.pt"
            if name in optimized.slots:  # only its dtype is of use
                slots["weight"] = weight if len(shares) == 1 else zeros((0,), weight.dtype)
            elif len(shares) > 1:
                own = [share.parameters[name]["weight"] for share in shares]
                slots["weight"] = Cuts(path, first.get("universal_checkpoint_info")).join(name, own)
            elif _is_placeholder(weight) and (file.exists() or not _is_stage_3(path)):
                slots["weight"] = cast(load_whole(file), weight.dtype)
    model.optimized = optimized
    return _with_states(path, model, first, may_be_padded=True)


def _is_placeholder(tensor: LazyTensor) -> bool:
    return tensor.shape == (0,)


def _shares(ranks: Mapping[Path, Saved]) -> list[Model]:
    """The weights of each tensor rank. At stage 3 they are empty, but for the frozen ones."""
    path, first = next(iter(ranks.items()))
    replicas = range(first["dp_world_size"] if _is_stage_3(path) else 0)
    paths = [
        [path.with_name(files.model_file(rank, data)) for data in replicas] for rank in range(len(ranks))
    ]
    fragments: list[list[Any]] = [
        [_load_beside(each, first).get("frozen_param_fragments") for each in own] for own in paths
    ]
    shares = []
    for rank, (own_path, saved) in enumerate(ranks.items()):
        weights, frozen = dict(saved["module"]), saved.get("frozen_param_shapes") if replicas else None
        for name, shape in (frozen or {}).items():
            choices = [[held[name] for held in spread] for spread in spreads(fragments, rank)]
            weights |= join_shares(own_path, choices, {name: shape})
        shares.append(_sort(weights, saved.get("buffer_names", ()), first))
    return shares


def _sort(weights: Mapping[str, Any], buffers: Sequence[str], first: Saved) -> Model:
    """Stage 0 does not list its ties, but saves a tied tensor once."""
    model, buffer_names, seen = Model(), set(buffers), dict[int, str]()
    shared = first.get("shared_params") or {}
    for name, tensor in weights.items():
        if not isinstance(tensor, LazyTensor):
            if tensor is not None:
                model.omissions.append(Omission(name, "it is not a tensor", True))
        elif name in buffer_names or name.endswith("_extra_state"):
            model.buffers[name] = tensor
        elif shared.get(name) in weights:
            model.tied[name] = shared[name]
        elif prod(tensor.shape) and seen.setdefault(id(tensor), name) != name:
            model.tied[name] = seen[id(tensor)]
        else:
            model.parameters[name] = {"weight": tensor}
    return model


def _unsharded_stages(
    ranks: Mapping[Path, Saved], parameters: Mapping[str, Slots], job: JobFacts
) -> list[Optimized]:
    owned = [list(parameters)] * len(ranks)
    optimizers = [torch_state(saved["optimizer"] or {}) for saved in ranks.values()]
    if len(ranks) > 1 and all(optimizers):
        counts = [sum(len(group["params"]) for group in each["param_groups"]) for each in optimizers]
        owned = layers.stage_parameters(next(iter(ranks)).parent, list(parameters), counts)
    return [
        _unsharded(path, saved, {name: parameters[name] for name in names}, job)
        for (path, saved), names in zip(ranks.items(), owned, strict=True)
    ]


def _unsharded(path: Path, saved: Saved, own: Mapping[str, Slots], job: JobFacts) -> Optimized:
    state = saved.get("optimizer")
    if not state and files.matching(path.parent, files.OPTIMIZER_FILE):
        raise unsupported(
            path, "it does not list the parameters in ZeRO's partitions", "Load it and save it again."
        )
    if not state:
        return Optimized()
    kind = kind_of(torch_state(state)["state"].values(), torch_state(state)["param_groups"])
    if kind not in ("adam", "sgd"):
        return Optimized(kind=kind)
    try:
        return read_unsharded(path, state, {name: slots["weight"].shape for name, slots in own.items()}, job)
    except CfgxError as error:
        return Optimized(refusal=error)


def _with_states(path: Path, model: Model, first: Saved, may_be_padded: bool = False) -> Model:
    """Gives each parameter what the optimizer has of it. An empty or absent weight is its master's cast."""
    enabled = (key for key in _HALF_SECTIONS if files.section(first, key).get("enabled") is True)
    usual = _HALF_SECTIONS.get(next(enabled, ""))
    for name, states in model.optimized.slots.items():
        if name in model.tied:
            raise unsupported(path, f"{name} is trained, and also shares its memory with {model.tied[name]}")
        slots, master = model.parameters.setdefault(name, {}), states.get("master")
        weight = slots.get("weight")
        if master and (weight is None or weight.shape != master.shape):
            if weight and not _is_placeholder(weight) and not may_be_padded:
                raise mismatch(
                    path, f"{name} has the shape {weight.shape}, and its master weight {master.shape}"
                )
            slots["weight"] = cast(master, weight.dtype if weight else usual or master.dtype)
        slots |= states
        if master and master.dtype == slots["weight"].dtype:
            del slots["master"]
    for name, slots in model.parameters.items():
        is_saved = name in model.optimized.slots or name in (first.get("frozen_param_shapes") or {})
        if _is_placeholder(slots["weight"]) and _is_stage_3(path) and not is_saved:
            raise unsupported(path, f"it has no values of {name}, which the optimizer did not hold")
    return model
