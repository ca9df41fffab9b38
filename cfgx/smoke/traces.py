"""Comparing two miniatures, step by step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from cfgx.runtime.drivers.protocol import Miniature, Result, Step, unpack
from cfgx.schemas.key_types import PlanKey
from cfgx.smoke import tolerances
from cfgx.smoke.results import RunDifference

STAND_IN_TENSORS = 67
# An offset that all keys share cancels in the softmax. Its gradient is rounding noise, which Adam blows up.
_IDLE = (".attention.key.bias", ".attention.key_norm.bias")


def incomplete(result: Result, mini: Miniature, tensors: int = STAND_IN_TENSORS) -> str | None:
    """Why a trace cannot be judged, if it is not whole."""
    if len(result.steps) != mini.steps:
        return f"its trace has {len(result.steps)} of {mini.steps} steps"
    for number, step in enumerate(result.steps, mini.first_step):
        if step.rate is None or step.loss is None or not step.samples:
            return f"its trace lacks the samples, the learning rate or the loss of step {number}"
        if len(step.changes) != tensors:
            return f"its trace has {len(step.changes)} of {tensors} weights at step {number}"
    return None


def moved(result: Result) -> bool:
    """Whether some step changed the weights by well more than their rounding."""
    for step in result.steps:
        changes = {name: unpack(change) for name, change in step.changes.items()}
        rounding = math.hypot(*(_rounding(name, len(change)) for name, change in changes.items()))
        if math.hypot(*(math.hypot(*change) for change in changes.values())) > 4 * rounding:
            return True
    return False


def _rounding(name: str, count: int) -> float:
    """The error that fp32 weights of the tiny model's sizes leave in the norm of a change."""
    if "norm" in name:
        return math.sqrt(count) * 1.2e-7
    return math.sqrt(count) * (3e-8 if name.endswith("head.weight") else 1.5e-8)


def distance(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Without the worst few elements: where a gradient is next to 0, Adam blows its rounding up."""
    gaps = sorted(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    return math.inf if math.isnan(sum(gaps)) else math.hypot(*gaps[: -(1 + len(gaps) // 200)])


def weight_gaps(source: Step, target: Step, dtype: str) -> dict[str, float]:
    """How far the changes are apart beyond rounding, relative to their size."""
    parts = {}
    for name in (name for name in source.changes if name in target.changes and not name.endswith(_IDLE)):
        ours, theirs = unpack(source.changes[name]), unpack(target.changes[name])
        excess = max(0.0, distance(ours, theirs) - _rounding(name, len(ours)))
        parts[name] = (excess, max(math.hypot(*ours), math.hypot(*theirs)))
    return relative_gaps(parts, dtype)


def relative_gaps(parts: dict[str, tuple[float, float]], dtype: str) -> dict[str, float]:
    """From each tensor's distance and size.

    By tensor in fp32. In 16 bits a small tensor is too noisy, so all count as one, named "".
    """
    if dtype != "fp32":
        parts = {
            "": (math.hypot(*(p[0] for p in parts.values())), math.hypot(*(p[1] for p in parts.values())))
        }
    return {name: excess / size if 0 < size < math.inf else excess for name, (excess, size) in parts.items()}


def _size(step: Step) -> float:
    return math.hypot(*(math.hypot(*unpack(change)) for change in step.changes.values()))


def comparable_steps(source: Result, target: Result, dtype: str) -> int:
    """How many steps can be held to the tolerances: all, unless the rate is very high for the tiny model."""
    travelled = 0.0
    for count, pair in enumerate(zip(source.steps, target.steps, strict=False), 1):
        elements = sum(len(unpack(change)) for change in pair[0].changes.values())
        travelled += min(map(_size, pair)) / math.sqrt(elements or 1)
        if travelled > tolerances.MINIATURE[dtype].reach:
            return max(count, 2 if dtype == "fp32" else 1)  # Adam's first step alone shows too little
    return len(source.steps)


def apart(ours: float | None, theirs: float | None, tolerance: float) -> bool:
    if ours is None or theirs is None:
        return False
    return not math.isfinite(ours - theirs) or not math.isclose(ours, theirs, rel_tol=tolerance)


def compare_traces(source: Result, target: Result, mini: Miniature) -> list[RunDifference]:
    """For each quantity, the first step at which it differs; the earliest first.

    `mini` gives the steps and the precision, which is the coarser of the two sides'. What follows the
    first difference is blamed on the same setting, unless no update can have caused it.
    """
    found: dict[str, RunDifference] = {}
    peak = max((step.rate or 0.0 for step in (*source.steps, *target.steps)), default=0.0)
    comparable = comparable_steps(source, target, mini.dtype)
    for updates, (ours, theirs) in enumerate(zip(source.steps, target.steps, strict=False)):
        number = mini.first_step + updates
        differences = list(_compare_inputs(ours, theirs, mini.dtype, peak))
        if updates < comparable:
            differences += _compare_outputs(ours, theirs, mini.dtype, updates)
        for difference in differences:
            by_itself = difference.quantity == "samples consumed" or (
                not updates and difference.quantity in ("loss", "gradient norm")
            )
            setting = (difference if by_itself else next(iter(found.values()), difference)).setting
            found.setdefault(difference.quantity, difference._replace(step=number, setting=setting))
    if len(source.steps) != len(target.steps):
        counts = len(source.steps), len(target.steps)
        found["steps"] = RunDifference(mini.dtype, "steps in the trace", None, *counts, "run.steps")
    return [*compare_decay(source, target, mini.dtype), *found.values()]


def _compare_inputs(ours: Step, theirs: Step, dtype: str, peak: float) -> Iterator[RunDifference]:
    if ours.samples != theirs.samples:
        counts = len(ours.samples), len(theirs.samples)
        detail = "the same number, but different samples" if counts[0] == counts[1] else ""
        yield RunDifference(dtype, "samples consumed", None, *counts, "batch.accumulation", detail=detail)
    if not abs((ours.rate or 0.0) - (theirs.rate or 0.0)) <= tolerances.LEARNING_RATE * peak:
        yield RunDifference(dtype, "learning rate", None, ours.rate, theirs.rate, "schedule")


def _compare_outputs(ours: Step, theirs: Step, dtype: str, updates: int) -> Iterator[RunDifference]:
    """In the order in which a step computes them, so that a cause comes before its effects."""
    tolerance = tolerances.MINIATURE[dtype]
    # With the same weights and samples, a loss or a gradient can differ only by how it is scaled.
    scaling: PlanKey = "batch.accumulation" if dtype == "fp32" else "precision.dtype"
    if apart(ours.loss, theirs.loss, tolerance.loss):
        yield RunDifference(dtype, "loss", None, ours.loss, theirs.loss, scaling)
    if apart(ours.grad_norm, theirs.grad_norm, tolerance.grad_norm):
        detail = "" if updates else "is the loss divided by the gradient accumulation steps exactly once?"
        norms = ours.grad_norm, theirs.grad_norm
        yield RunDifference(dtype, "gradient norm", None, *norms, scaling, detail=detail)
    gaps = weight_gaps(ours, theirs, dtype)
    names = [name for name, gap in gaps.items() if not gap <= tolerance.weights]
    if names:
        worst = max(names, key=gaps.__getitem__)
        detail = f"{gaps[worst]:.2%} apart" + (f" in {worst}" if worst else "")
        setting = _blame_update(names, updates) if dtype == "fp32" else "precision.dtype"
        yield RunDifference(
            dtype, "change in weights", None, _size(ours), _size(theirs), setting, detail=detail
        )


def _blame_update(apart: list[str], updates: int) -> PlanKey:
    """Adam's first update is the gradient's sign plus decay; clipping shows from the second on."""
    if updates:
        return "optimizer.clip_norm"
    vectors = all("norm" in name or "bias" in name for name in apart)
    return "optimizer.no_decay" if vectors else "optimizer.weight_decay"


def compare_decay(source: Result, target: Result, dtype: str) -> list[RunDifference]:
    ours, theirs = source.observed.decay, target.observed.decay
    shared = [name for name in ours if name in theirs]
    apart = [
        name for name in shared if not math.isclose(ours[name], theirs[name], rel_tol=tolerances.WEIGHT_DECAY)
    ]
    if not apart:
        return []
    amounts = max(ours.values()), max(theirs.values())
    other_groups = all(amounts) and any(bool(ours[name]) != bool(theirs[name]) for name in apart)
    by_groups = other_groups or math.isclose(*amounts, rel_tol=tolerances.WEIGHT_DECAY)
    setting: PlanKey = "optimizer.no_decay" if by_groups else "optimizer.weight_decay"
    detail = f"{len(apart)} of {len(shared)} tensors, such as {apart[0]}"
    return [
        RunDifference(dtype, "decay groups", None, ours[apart[0]], theirs[apart[0]], setting, detail=detail)
    ]
