"""The optimizer of stage 0, which is in the model's file and knows its parameters by position."""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from ...errors import unsupported
from ...listed_names import with_listed_groups
from ...positions import group_settings, job_groups, name_positions, spared_names
from ...state import JobFacts, ParameterGroup
from .optimizers import Optimized, Slots, kind_of, moments_in, steps_in
from .partitions import cut_flat, named_groups
from .scaler import scaler_fields

Shapes = Mapping[str, tuple[int, ...]]


def torch_state(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """In 16 bits, a wrapper holds the optimizer's own state dict."""
    inner: Mapping[str, Any] = saved.get("optimizer_state_dict", saved)
    return inner


def read_unsharded(path: Path, saved: Mapping[str, Any], shapes: Shapes, job: JobFacts) -> Optimized:
    """`shapes` has this rank's parameters, in the model's order."""
    inner = torch_state(saved)
    settings = inner["param_groups"]
    held = {number: moments_in(own) for number, own in inner["state"].items()}
    if "fp32_groups_flat" in saved:
        slots, groups = _from_flat(path, saved["fp32_groups_flat"], held, settings, shapes, job)
    else:
        for group, masters in zip(settings, saved.get("fp32_groups", ()), strict=False):
            for number, master in zip(group["params"], masters, strict=True):
                held.setdefault(number, {})["master"] = master
        known = {number: next(iter(own.values())).shape for number, own in held.items() if own}
        settings = with_listed_groups(path.parent, inner, shapes)["param_groups"]
        # Without a state, as before the first update, the positions do not matter.
        names = name_positions(path, settings, known, shapes, _spared(path, shapes, job)) if known else {}
        slots = {name: held.get(number, {}) for number, name in names.items()}
        groups = [
            ParameterGroup(tuple(names[number] for number in group["params"]), group_settings(group))
            for group in (settings if names else ())
        ]
    steps = steps_in(list(inner["state"].values()), settings)
    return Optimized(slots, kind_of(inner["state"].values(), settings), groups, steps, scaler_fields(saved))


def _spared(path: Path, shapes: Shapes, job: JobFacts) -> set[str] | None:
    """A written job, known by its random state, keeps the model's order in each group. A script may not."""
    spared = spared_names(shapes, job)
    return set() if spared is None and (path.absolute().parents[1] / "random-0.pt").exists() else spared


def _from_flat(
    path: Path,
    masters: Sequence[Any],
    held: Mapping[int, Slots],
    settings: Sequence[Mapping[str, Any]],
    shapes: Shapes,
    job: JobFacts,
) -> tuple[dict[str, Slots], list[ParameterGroup]]:
    """FusedAdam's wrapper flattens each group. A conversion checks the masters against the weights."""
    vectors = [name for name, shape in shapes.items() if len(shape) <= 1]
    matrices = [name for name in shapes if name not in vectors]
    sizes = [prod(master.shape) for master in masters]
    for groups in (job_groups(shapes, job) or [], [list(shapes)], [matrices, vectors], [vectors, matrices]):
        if [sum(prod(shapes[name]) for name in group) for group in groups if group] == sizes:
            break
    else:
        message = f"the optimizer's flat groups have no names, and their sizes {sizes} fit no usual grouping"
        raise unsupported(path, message, "Give the job that saved it with --job, or use --weights-only.")
    grouped = [{name: shapes[name] for name in group} for group in groups if group]
    slots: dict[str, Slots] = {name: {} for group in grouped for name in group}
    for index, group in enumerate(grouped):
        flats: Slots = {"master": masters[index], **held.get(index, {})}
        for slot, flat in flats.items():
            for name, tensor in cut_flat(path, [flat], group).items():
                slots[name][slot] = tensor
    return slots, named_groups(settings, grouped)
