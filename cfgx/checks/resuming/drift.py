"""Where a job states another value than the one that its checkpoint was saved with."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.editing.literals import number
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan

if TYPE_CHECKING:
    from cfgx.checkpoints.state import RunState

GROUP_KEYS: tuple[PlanKey, ...] = (
    "optimizer.lr",
    "optimizer.beta1",
    "optimizer.beta2",
    "optimizer.eps",
    "optimizer.momentum",
    "optimizer.weight_decay",
)
"""What torch keeps in an optimizer's groups, and so replaces when it loads one."""
_OTHER_ORDER = "the samples come in another order, so some are seen twice and others never"
# With what follows from a change, where that is more than the new value.
CONSEQUENCES: dict[PlanKey, str] = {
    **dict.fromkeys((*GROUP_KEYS, "optimizer.clip_norm", "precision.dtype"), ""),
    "batch.global": "the steps that are done no longer stand for the samples that were seen",
    "run.steps": "a schedule or a shuffle that is planned for the whole run changes",
    **dict.fromkeys(("model.sequence", "data.seed", "data.split", "data.blend", "data.order"), _OTHER_ORDER),
}


class Drift(NamedTuple):
    """One setting in which a job and its checkpoint disagree."""

    key: PlanKey
    saved: Any
    stated: Any

    def __str__(self) -> str:
        return f"{self.key} is {shown(self.stated)} in the job and {shown(self.saved)} in the checkpoint"


def shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(shown, value))[:80]
    return f"{value:g}" if isinstance(value, float) else str(value)


def is_same(saved: Any, stated: Any) -> bool:
    """A value may have been saved in fp32."""
    if isinstance(saved, list | tuple) and isinstance(stated, list | tuple):
        return len(saved) == len(stated) and all(map(is_same, saved, stated))
    left, right = number(saved), number(stated)
    if left is None or right is None:
        return bool(saved == stated)
    if isinstance(left, int) and isinstance(right, int):
        return left == right
    return math.isclose(left, right, rel_tol=2e-7)


def drifts(state: RunState, plan: Plan) -> Iterator[Drift]:
    for key in CONSEQUENCES:
        saved, stated = _saved_values(state, plan, key), plan.get(key)
        if stated is None or not saved or (key == "batch.global" and plan.batch.ramp):
            continue
        if not any(is_same(_comparable(key, each), _comparable(key, stated)) for each in saved):
            yield Drift(key, saved[0], stated)


def _saved_values(state: RunState, plan: Plan, key: PlanKey) -> list[Any]:
    """The job's value may be that of any group. Groups without decay are the exception to the job's."""
    values = [_in_group(dict(group.settings), plan, key) for group in state.groups]
    values = [value for value in values if value is not None]
    if key == "optimizer.weight_decay" and any(values):
        values = [value for value in values if value]
    recorded = state.settings.get(key)
    return values if values or recorded is None else [recorded]


def _in_group(group: dict[str, Any], plan: Plan, key: PlanKey) -> Any:
    if key == "optimizer.lr":
        schedule = plan.schedule
        is_flat = schedule.decay == "constant" and schedule.warmup == "none"
        rate = group.get("initial_lr", group.get("lr") if is_flat else None)
        # Some schedulers start from their lowest rate, or multiply theirs.
        is_scaled = schedule.gain not in (None, 1) or is_same(rate, schedule.start_lr)
        return None if is_scaled else rate
    if key in ("optimizer.beta1", "optimizer.beta2"):
        return (group.get("betas") or (None, None))[key == "optimizer.beta2"]
    return group.get(key.removeprefix("optimizer.")) if key in GROUP_KEYS else None


def _comparable(key: PlanKey, value: Any) -> Any:
    """Data that has moved to another folder is the same data, and weights count by their shares."""
    if key not in ("data.blend", "data.split") or not isinstance(value, list | tuple):
        return value
    numbers = [number(item) for item in value]
    if key == "data.split":
        value, numbers = [*value, 0, 0][:3], [*numbers, 0, 0][:3]
    elif len(value) == 2 and numbers[0] is not None:  # the weight of the only data set
        value, numbers = value[1:], numbers[1:]
    total = sum(filter(None, numbers)) or 1
    return [
        posixpath.basename(str(item)) if weight is None else weight / total
        for item, weight in zip(value, numbers, strict=True)
    ]
