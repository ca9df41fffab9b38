"""Where a job states another value than the one that its checkpoint was saved with."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.checks.guessed_ranks import guessed_count
from cfgx.editing.literals import number
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import KEYS, Plan, is_plan_key
from cfgx.schemas.plan_keys import NO_LIMIT
from cfgx.translator.comparison import describe_schedule, first_different_step
from cfgx.translator.reading import Reading

if TYPE_CHECKING:
    from cfgx.checkpoints.state import JobRecord, RunState

SCHEDULE, RATES = "schedule", "rates"
"""A record's entries for the whole curve, and for the rates of the step at which it was saved."""
GROUP_KEYS: tuple[PlanKey, ...] = (
    "optimizer.lr",
    "optimizer.beta1",
    "optimizer.beta2",
    "optimizer.eps",
    "optimizer.momentum",
    "optimizer.weight_decay",
)
"""What torch keeps in an optimizer's groups, and so replaces when it loads one."""
_OTHER_ORDER = "the samples come in a different order, so some are seen twice and others never"
# With what follows from a change, where that is more than the new value.
CONSEQUENCES: dict[str, str] = {
    **dict.fromkeys((*GROUP_KEYS, "optimizer.clip_norm", "precision.dtype"), ""),
    **dict.fromkeys(("model.hidden_dropout", "model.attention_dropout"), ""),
    **dict.fromkeys(("data.mask_eod_loss", "data.reset_positions", "data.reset_attention"), ""),
    **dict.fromkeys(
        ("batch.global", "batch.ramp"),
        "the number of completed steps no longer matches the number of samples seen",
    ),
    "run.steps": "this changes any schedule or shuffle that depends on the length of the run",
    "data.kind": "the run continues with different data",
    **dict.fromkeys(
        ("model.sequence", "run.seed", "data.seed", "data.split", "data.blend", "data.order"), _OTHER_ORDER
    ),
}
_RATE_TOLERANCE = 1e-4


class Drift(NamedTuple):
    """One setting in which a job and its checkpoint disagree."""

    key: str
    """A key of the Plan, or `SCHEDULE`."""
    saved: Any
    stated: Any

    def __str__(self) -> str:
        return f"{self.key} is {shown(self.stated)} in the job and {shown(self.saved)} in the checkpoint"


def shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(shown, value))[:80] or "none"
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


def has_schedule(job: Reading) -> bool:
    return job.plan.schedule.decay is not None and not job.unknown_keys("schedule.")


def drifts(record: JobRecord, state: RunState, job: Reading) -> Iterator[Drift]:
    plan, has_other_peak = job.plan, False
    for key, stated in _stated(job).items():
        saved = _saved(record, state, job, key)
        if saved and not any(is_same(_comparable(key, each), _comparable(key, stated)) for each in saved):
            has_other_peak |= key == "optimizer.lr"
            yield Drift(key, saved[0], stated)
    if not has_schedule(job):
        return
    if SCHEDULE in record:
        curve = record[SCHEDULE][0]
        old = plan.having({key: curve.get(key) for key in KEYS if key.startswith("schedule.")})
        if first_different_step(old, plan) is not None:
            yield Drift(SCHEDULE, describe_schedule(old), describe_schedule(plan))
    elif RATES in record and not has_other_peak:
        yield from _other_rate(record[RATES], state, plan)


def not_compared(record: JobRecord, job: Reading) -> list[str]:
    """What the job states, and the record lacks."""
    keys: list[str] = [key for key, value in _stated(job).items() if key not in record and value]
    return keys + [SCHEDULE] * (has_schedule(job) and SCHEDULE not in record)


def _stated(job: Reading) -> dict[PlanKey, Any]:
    """Without the values that cfgx cannot be sure of."""
    plan, unsure = job.plan, set[str]()
    origin = job.origins.get("batch.global")
    if guessed_count(job) and not (origin and origin.kind == "stated"):
        unsure.add("batch.global")
    if plan.batch.ramp:  # a checkpoint may have the size of its own step
        unsure |= {"batch.global", "run.steps"}
    if plan.data.kind == "own":
        unsure.add("data.kind")
    if plan.data.seed is not None:  # the other seed then only draws dropout's masks
        unsure.add("run.seed")
    if any("$" in posixpath.basename(word) for word in plan.data.blend or ()):
        unsure.add("data.blend")
    if not has_schedule(job):  # a one-cycle schedule moves these too
        unsure |= {"optimizer.beta1", "optimizer.momentum"}
    values = {key: plan.get(key) for key in CONSEQUENCES if is_plan_key(key) and key not in unsure}
    return {key: value for key, value in values.items() if value is not None}


def _saved(record: JobRecord, state: RunState, job: Reading, key: PlanKey) -> list[Any]:
    saved, schedule = record.get(key, []), job.plan.schedule
    if key == "optimizer.lr":
        if not saved and schedule.decay == "constant" and schedule.warmup == "none":
            return record.get(RATES, [])
        # Some schedulers start from their lowest rate, or multiply theirs.
        return [rate for rate in saved if schedule.gain in (None, 1) and not is_same(rate, schedule.start_lr)]
    if (
        key == "precision.dtype"
        and saved == ["fp32"]
        and job.dialect == state.format.split()[0] == "huggingface"
    ):
        origin = job.origins.get(key)  # the Trainer's arguments do not tell what Accelerate's config turns on
        return saved if origin and str(origin.setting).lstrip("-") in ("bf16", "fp16") else []
    return saved


def _other_rate(rates: list[float], state: RunState, plan: Plan) -> Iterator[Drift]:
    """Loops step their scheduler before or after the update, so the neighbouring steps' rates count too."""
    progress, peak = state.progress, plan.optimizer.lr
    counts = [count for count in (progress.schedule_step, progress.optimizer_step, progress.step) if count]
    if not (counts and peak):
        return
    ours = [plan.schedule.rate(plan.clock(count + offset), peak) for count in counts for offset in (0, -1, 1)]
    if not any(abs(own - rate) <= _RATE_TOLERANCE * peak for own in ours for rate in rates):
        yield Drift(SCHEDULE, f"at {shown(rates[0])}", f"at {shown(ours[0])} after step {counts[0]}")


def _comparable(key: PlanKey, value: Any) -> Any:
    """Data that has moved to another folder is the same data, and weights count by their shares."""
    if key == "optimizer.clip_norm" and value >= NO_LIMIT:
        return 0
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
