"""Between a torch optimizer's numbered states and the names of its parameters.

The numbers run through the groups, and within a group in the order of `named_parameters()`. A wrong match
among parameters of one shape raises no error in any framework, so only a match that has no rival is taken.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, NamedTuple

from cfgx.models.families import family_named

from .errors import mismatch, unsupported
from .listed_names import ASK_FOR_NAMES
from .matching import Ambiguous, Shape, match_in_order, match_without_order, only
from .state import JobFacts, LazyTensor, Omission, ParameterGroup, RunState, Slot
from .tensors import constant, item

Path = str | PathLike[str]
SLOTS: dict[str, Slot] = {"exp_avg": "exp_avg", "exp_avg_sq": "exp_avg_sq", "momentum_buffer": "momentum"}
_SETTINGS = ("lr", "initial_lr", "betas", "eps", "weight_decay", "momentum")
_BUFFERS = ("running_mean", "running_var", "num_batches_tracked", "inv_freq", "e_score_correction_bias")


class NamedStates(NamedTuple):
    """A torch optimizer's state dict, in the terms of `RunState`."""

    optimizer: Literal["adam", "sgd"]
    slots: dict[str, dict[Slot, LazyTensor]]
    """Of each parameter that has been updated."""
    groups: list[ParameterGroup]
    step: int | None
    omissions: list[Omission]


def is_buffer(name: str, tensor: LazyTensor) -> bool:
    """Whether an entry of a model's state dict is certainly no parameter."""
    return "float" not in tensor.dtype or name.rpartition(".")[2] in _BUFFERS


def may_hide_buffers(state: RunState) -> bool:
    """Whether a buffer may stand among its parameters. DeepSpeed lists them, and a family's are known."""
    return "deepspeed" not in state.format and not family_named((state.config or {}).get("model_type"))


def model_order(
    names: Iterable[str], config: Mapping[str, Any] | None, transformers: int = 4
) -> list[str] | None:
    """As the family's class lists them, which is not the order of `Family.shapes`. None without a family."""
    family = family_named((config or {}).get("model_type"))
    return family.in_order(names, transformers) if family else None


def spared_names(shapes: Mapping[str, Shape], job: JobFacts) -> set[str] | None:
    """The parameters that the job keeps from weight decay. None if it does not say."""
    match job.plan.get("optimizer.no_decay"), job.plan.get("optimizer.no_decay_names"):
        case "none", _:
            return set()
        case "vectors", _:
            return {name for name, shape in shapes.items() if len(shape) <= 1}
        case "names", [*parts]:
            return {name for name in shapes if any(part in name for part in parts)}
    return None


def job_groups(shapes: Mapping[str, Shape], job: JobFacts) -> list[list[str]] | None:
    """All parameters in one group, or the decayed ones and the spared ones."""
    spared = spared_names(shapes, job)
    if spared is None:
        return None
    decayed = [name for name in shapes if name not in spared]
    if job.plan["optimizer.no_decay"] == "none":
        return [decayed]
    rest = [name for name in shapes if name in spared]
    return [rest, decayed] if decayed_group(job) else [decayed, rest]


def decayed_group(job: JobFacts) -> int:
    """Its number among `job_groups`."""
    return int(job.native.get("groups", {}).get("spared_first", False))


def numbered_states(state: RunState, groups: Sequence[Sequence[str]]) -> dict[str, Any]:
    """An optimizer's state dict. Its groups hold only `params`: the caller adds their settings."""
    numbers = {name: number for number, name in enumerate(name for group in groups for name in group)}
    states: dict[int, dict[str, LazyTensor]] = {}
    for name, number in numbers.items():
        slots = state.parameters[name]
        if own := {key: slots[slot] for key, slot in SLOTS.items() if slot in slots}:
            counted = {"step": constant(state.progress.optimizer_step or 0)} if "exp_avg" in own else {}
            states[number] = counted | own
    return {"state": states, "param_groups": [{"params": [numbers[n] for n in group]} for group in groups]}


def named_states(
    path: Path,
    saved: Mapping[str, Any],
    shapes: Mapping[str, Shape],
    spared: Collection[str] | None = None,
    *,
    is_ordered: bool = True,
) -> NamedStates:
    """`saved` has `state` and `param_groups`. For the rest, see `name_positions`."""
    held = {number: _slots(path, own) for number, own in saved["state"].items()}
    held = {number: slots for number, slots in held.items() if slots}
    saved_shapes = {number: next(iter(slots.values())).shape for number, slots in held.items()}
    names = name_positions(path, saved["param_groups"], saved_shapes, shapes, spared, is_ordered=is_ordered)
    groups = [
        ParameterGroup(tuple(names[number] for number in group["params"]), group_settings(group))
        for group in saved["param_groups"]
    ]
    counters = [*(saved["state"][number] for number in held), *saved["param_groups"]]
    steps = {int(item(each["step"])) for each in counters if each.get("step") is not None}
    why = (
        "some parameters missed updates, as an unused expert does; all of them continue from the highest "
        "step count"
    )
    omissions = [Omission("Adam's step of each parameter", why, True)] if len(steps) > 1 else []
    is_adam = any("exp_avg" in slots for slots in held.values()) or "betas" in saved["param_groups"][0]
    slots = {names[number]: own for number, own in held.items()}
    return NamedStates("adam" if is_adam else "sgd", slots, groups, max(steps, default=None), omissions)


def group_settings(group: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a `ParameterGroup` keeps."""
    return {key: item(group[key]) for key in _SETTINGS if group.get(key) is not None}


def _slots(path: Path, own: Mapping[str, Any]) -> dict[Slot, LazyTensor]:
    tensors = {key: value for key, value in own.items() if isinstance(value, LazyTensor) and key != "step"}
    if tensors.keys() not in (set(), {"exp_avg", "exp_avg_sq"}, {"momentum_buffer"}):
        hint = (
            "cfgx converts only the optimizer state of Adam and SGD. Use --weights-only to convert only "
            "the weights."
        )
        raise unsupported(path, f"its optimizer keeps {', '.join(tensors)} for a parameter", hint)
    return {SLOTS[key]: tensor for key, tensor in tensors.items()}


def name_positions(
    path: Path,
    groups: Sequence[Mapping[str, Any]],
    saved_shapes: Mapping[int, Shape],
    shapes: Mapping[str, Shape],
    spared: Collection[str] | None = None,
    *,
    is_ordered: bool = True,
) -> dict[int, str]:
    """The parameter behind each number of the saved `groups`. One that has no state has no saved shape.

    `shapes` has each of the model's parameters once, and may have frozen ones and buffers. `is_ordered` says
    whether it has the model's order, which a safetensors file loses. `spared` is the job's `spared_names`.
    """
    numbers = [number for group in groups for number in group["params"]]
    if strays := saved_shapes.keys() - set(numbers):
        raise mismatch(path, f"state {min(strays)} is in none of the optimizer's groups")
    wanted = [[saved_shapes.get(number) for number in group["params"]] for group in groups]
    stated = [name for group in groups for name in group.get("param_names", ())]
    if len(stated) == len(numbers) and shapes.keys() >= set(stated):
        names = dict(zip(numbers, stated, strict=True))
        if all(shapes[names[number]] == shape for number, shape in saved_shapes.items()):
            return names
    try:
        found = _only_match(groups, wanted, shapes, spared, is_ordered)
    except Ambiguous as error:
        message = f"the optimizer's states have no names, and the same state fits both {error}"
        may_help = is_ordered and spared is None and len(groups) > 1
        by_job = (
            "If the groups differ in weight decay, give the job that saved it with --job, which may "
            "identify them. "
        )
        raise unsupported(path, message, by_job * may_help + ASK_FOR_NAMES) from None
    if found is None:
        surplus = Counter(saved_shapes.values()) - Counter(shapes.values())
        for number, shape in saved_shapes.items():
            if shape in surplus:
                raise mismatch(path, f"state {number} has the shape {shape}, and fits no parameter")
        message = "the optimizer's states have no names, and are not in the order of the model's parameters"
        raise unsupported(path, message, ASK_FOR_NAMES)
    return dict(zip(numbers, (name for group in found for name in group), strict=True))


def _only_match(
    groups: Sequence[Mapping[str, Any]],
    wanted: list[list[Shape | None]],
    shapes: Mapping[str, Shape],
    spared: Collection[str] | None,
    is_ordered: bool,
) -> list[list[str]] | None:
    match = match_in_order if is_ordered else match_without_order
    if spared:
        # Where no group is decayed, the decay does not tell the groups apart, and the shapes have to.
        undecayed = {index for index, group in enumerate(groups) if not group.get("weight_decay")}
        sparing = [{0}, {1}] if undecayed == {0, 1} and len(groups) == 2 else [undecayed]
        others = set(range(len(groups)))
        homes = ({name: own if name in spared else others - own for name in shapes} for own in sparing)
        if found := only([match(wanted, shapes, each) for each in homes]):
            return found
    found = match(wanted, shapes, None)
    if found and is_ordered and len(groups) > 1 and spared is None:
        # Some scripts sort each group by name.
        only([found, match(wanted, dict(sorted(shapes.items())), None)])
    return found
