"""A universal checkpoint's whole tensors: those of `ds_to_universal`, and ours."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

from ...errors import not_whole, unsupported
from ...positions import SLOTS, group_settings
from ...state import LazyTensor, ParameterGroup
from ...storage import torch_files
from ...tensors import reshape
from . import files
from .optimizers import Optimized, Slots, kind_of, moments_in, steps_in
from .partitions import named_groups
from .scaler import scaler_fields


def load_whole(path: Path, shape: Sequence[int] | None = None) -> LazyTensor:
    """From stage 3, `ds_to_universal` leaves a bare flat tensor."""
    saved = torch_files.load(path)
    if isinstance(saved, dict):
        if saved.get("is_expert_param"):
            raise unsupported(path, "it is a parameter of DeepSpeed's MoE layers")
        whole: LazyTensor = saved["param"]
        return whole
    if shape is not None and prod(shape) != prod(saved.shape):
        raise not_whole(path, f"it has {prod(saved.shape)} elements, not {prod(shape)}")
    return reshape(saved, saved.shape if shape is None else tuple(shape))


def read_universal(zero: Path, ranks: Sequence[dict[str, Any]]) -> Optimized:
    """`ranks` has the model-states file of each model-parallel rank."""
    path = zero / files.SHARED_STATE
    shared = files.load_dict(path)
    groups = [group for saved in ranks for group in saved.get("param_shapes") or ()]
    shapes = {name: shape for group in groups for name, shape in group.items()}
    names = list(shapes) or sorted(each.name for each in zero.iterdir() if each.is_dir())
    saved = {name: {file.stem for file in (zero / name).glob("*.pt")} for name in names}
    keys = sorted({"fp32"}.union(*saved.values()))  # what one parameter has, all have
    if "exp_avg" in keys or "exp_avg_sq" in keys:
        keys = sorted({*keys, "exp_avg", "exp_avg_sq"})
    slots: dict[str, Slots] = {}
    counters, tensors = [], {}
    for name in names:
        tensors = {
            key: load_whole(zero / name / f"{key}.pt", shapes.get(name)) for key in keys if key != "step"
        }
        master = tensors.pop("fp32")
        slots[name] = {"master": master, **moments_in(tensors)}
        for key, tensor in tensors.items():
            if tensor.shape != master.shape and key in SLOTS:
                raise not_whole(zero / name / f"{key}.pt", f"it has shape {tensor.shape}, not {master.shape}")
        if "step" in keys:
            counters.append({"step": torch_files.load(zero / name / "step.pt")})
    settings = shared.get("param_groups", [])
    counters = counters or list(shared.get("optimizer_state_dict", {}).get("state", {}).values())
    found = Optimized(
        slots, kind_of([tensors], settings), [], steps_in(counters, settings), scaler_fields(shared)
    )
    if own := shared.get(files.OWN_KEY):
        if own["version"] != files.OWN_VERSION:
            raise unsupported(path, f"it has version {own['version']}", "Upgrade cfgx.")
        found.kind, found.groups = own["optimizer"], [ParameterGroup(tuple(n), s) for n, s in own["groups"]]
    elif shapes and all("params" in group for group in settings):
        found.groups = _groups_of_all_ranks(settings, [saved["param_shapes"] for saved in ranks])
    return found


def _groups_of_all_ranks(settings: Sequence[dict[str, Any]], ranks: Sequence[Any]) -> list[ParameterGroup]:
    """Only the first rank's settings are kept, which tell nothing of a stage that has other groups."""
    if any(len(shapes) != len(ranks[0]) for shapes in ranks):
        return []
    named = [named_groups(settings, shapes) for shapes in ranks]
    return [
        ParameterGroup(tuple({name: 0 for own in named for name in own[index].names}), group_settings(group))
        for index, group in enumerate(settings)
    ]
