"""What the optimizer of one model-parallel rank saved, however it was partitioned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cfgx.base.findings import CfgxError

from ...positions import SLOTS
from ...state import LazyTensor, ParameterGroup, Slot
from ...tensors import item

Slots = dict[Slot, LazyTensor]
# Settings that only another optimizer has, though its state looks like Adam's or SGD's.
_OTHERS = {"max_coeff": "LAMB", "use_muon": "Muon", "ns_steps": "Muon", "momentum_decay": "NAdam"}


@dataclass
class Optimized:
    slots: dict[str, Slots] = field(default_factory=dict)
    """Of each trained parameter. `master` is what the optimizer updates, whatever the model's dtype."""
    kind: str | None = None
    groups: list[ParameterGroup] = field(default_factory=list)
    steps: set[int] = field(default_factory=set)
    scaler: Mapping[str, Any] = field(default_factory=dict)
    stage: int | None = None
    refusal: CfgxError | None = None
    """Why it could not be read, where the weights do not depend on it."""


def moments_in(own: Mapping[str, Any]) -> Slots:
    """`own` is the state of one tensor."""
    return {slot: own[key] for key, slot in SLOTS.items() if isinstance(own.get(key), LazyTensor)}


def kind_of(states: Iterable[Mapping[str, Any]], groups: Sequence[Mapping[str, Any]]) -> str | None:
    """`adam`, `sgd`, or words for another optimizer. Before the first update, only the settings tell."""
    settings = {key for group in groups for key in group}
    if other := next((name for key, name in _OTHERS.items() if key in settings), None):
        return other
    keys = {key for own in states for key, value in own.items() if isinstance(value, LazyTensor)} - {"step"}
    if keys == {"exp_avg", "exp_avg_sq"} or (not keys and settings >= {"betas", "eps"}):
        return "adam"
    if keys == {"momentum_buffer"} or (not keys and "nesterov" in settings):
        return "sgd"
    return f"one that keeps {', '.join(sorted(keys))}" if keys else None


def steps_in(states: Sequence[Mapping[str, Any]], groups: Sequence[Mapping[str, Any]]) -> set[int]:
    """FusedAdam counts for a whole group: in the state of its last tensor, and formerly in the group."""
    own, shared = (
        {int(item(each["step"])) for each in holders if each.get("step") is not None}
        for holders in (states, groups)
    )
    counts = own or shared
    return {max(counts)} if counts and any("step" in group for group in groups) else counts


def join_stages(stages: Sequence[Optimized]) -> Optimized:
    """A tied parameter has the same state in each stage that holds it."""
    first = stages[0]
    joined = Optimized({}, first.kind, [], set(), first.scaler, first.stage)
    for stage in stages:
        earlier = list(range(len(joined.groups)))
        for group in stage.groups:
            names = tuple(name for name in group.names if name not in joined.slots)
            # A stage lacks the groups that are empty there, so an index does not identify a group.
            same = next((index for index in earlier if joined.groups[index].settings == group.settings), None)
            if same is None:
                joined.groups.append(group._replace(names=names))
            else:
                earlier.remove(same)
                joined.groups[same] = group._replace(names=joined.groups[same].names + names)
        joined.slots |= {name: own for name, own in stage.slots.items() if name not in joined.slots}
        joined.steps |= stage.steps
        joined.refusal = joined.refusal or stage.refusal
    return joined
