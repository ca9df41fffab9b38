"""The part of a verdict that is about the hop: whether the target goes on as the source would have.

At the start of a warm-up the rate may be too low for the loss to show a fresh Adam. So the checkpoints that
both sides save after the compared steps are compared too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from cfgx.checkpoints.state import RunState, Slot
from cfgx.checkpoints.tensors import values
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.smoke import samples, tolerances, traces
from cfgx.smoke.hopping import LAST_STEP, SAVED_AFTER, HopRuns, Leg
from cfgx.smoke.results import Verification, show

if TYPE_CHECKING:
    from cfgx.smoke.judging import Side

Tensors = dict[str, list[float]]
_MOMENTS: tuple[Slot, ...] = ("exp_avg", "exp_avg_sq", "momentum")
_NOT_COMPARED = "resuming from a converted checkpoint was not checked"
# A difference in one of these would part the two runs even after a faultless hop.
_PART_THE_RUNS = ("optimizer", "schedule", "batch", "model", "objective")
_MESSAGE_LENGTH = 400
_NOISE = 1e-5  # of the largest gradient. Below it, as for the keys' bias, a gradient is mostly rounding.
_ROUNDING = 2.4e-7  # of an fp32 weight, over the compared steps


def judge_hop(runs: HopRuns, source: Side, target: Side, verdict: Verification) -> None:
    """For a verdict that has not failed so far."""
    if runs.obstacle:
        verdict.gaps.append(f"{_NOT_COMPARED}, since {runs.obstacle}")
    elif len(runs.states) < 3:
        _report_ending(runs, target, verdict)
    else:
        _compare(runs, source, target, verdict)
    verdict.status = "failed" if verdict.faults else "partial" if verdict.gaps else verdict.status


def _report_ending(runs: HopRuns, target: Side, verdict: Verification) -> None:
    """It is a fault only of a target that had the converted checkpoint, and runs well without it."""
    leg = runs.legs[-1]
    message = " ".join((runs.refusal or leg.result.message).split()).rstrip(".")[:_MESSAGE_LENGTH]
    log = "" if runs.refusal else f". Log: {leg.result.log}"
    if leg.name == "target" and leg.result.outcome != "cannot-run" and target.job and target.job.is_started:
        verdict.faults.append(f"target: it does not resume from the converted checkpoint: {message}{log}")
    else:
        cause = (
            "the small checkpoint could not be converted"
            if runs.refusal
            else f"the {leg.name} did not finish"
        )
        verdict.gaps.append(f"{_NOT_COMPARED}, since {cause}: {message}{log}")


def _compare(runs: HopRuns, source: Side, target: Side, verdict: Verification) -> None:
    _, whole, continued = runs.legs
    dtype = max(whole.mini.dtype, continued.mini.dtype, key=list(tolerances.MINIATURE).index)
    adds_term = source.model and source.model.balances and source.native["driver"] != target.native["driver"]
    found = [
        *_other_steps(whole, continued, dtype, has_loss=not adds_term),
        *_other_state(runs.states, dtype),
    ]
    allowed = [each.setting for each in verdict.differences if each.effect == "allowed"]
    if found and (cause := next((key for key in allowed if key.startswith(_PART_THE_RUNS)), None)):
        verdict.gaps.append(f"{_NOT_COMPARED}, since {cause} may differ, and {found[0]}")
        return
    verdict.covered["state"] = "compared"
    verdict.faults += [f"target, from the checkpoint of step {SAVED_AFTER}: {fault}" for fault in found]
    if not found:
        verdict.checked.append(
            f"the target resumes from the converted checkpoint of step {SAVED_AFTER}, takes the source's "
            f"next {LAST_STEP - SAVED_AFTER} steps in {dtype}, and ends with its weights and optimizer state"
        )
    if dtype != "fp32":
        verdict.notes.append(f"{LEFT_OUT}resuming in fp32, which Gemini does not support")


def _other_steps(whole: Leg, continued: Leg, dtype: str, *, has_loss: bool) -> Iterator[str]:
    ours, theirs = whole.metrics[SAVED_AFTER:], continued.metrics
    wanted, taken = ([line.get("step") for line in lines] for lines in (ours, theirs))
    if taken != wanted:
        yield f"it takes the steps {taken}, not {wanted}"
        return
    if _tokens(whole)[SAVED_AFTER:] != _tokens(continued):
        yield "it draws other samples: the position in the data was not restored"
    limit = tolerances.MINIATURE[dtype]
    limits = {"samples": 0.0, "lr": tolerances.HOP_RATE, "loss": limit.loss, "grad_norm": limit.grad_norm}
    for name in (name for name in limits if has_loss or name != "loss"):
        for one, other in zip(ours, theirs, strict=True):
            is_lost = name == "loss" and other[name] is None
            if is_lost or traces.apart(one[name], other[name], limits[name]):
                yield f"its {name} at step {one['step']} is {show(other[name])}, not {show(one[name])}"
                break


def _tokens(leg: Leg) -> list[set[tuple[int, ...]]]:
    return [{tuple(sample["tokens"]) for sample in step} for step in samples.by_step(leg.result)]


def _other_state(states: Sequence[RunState], dtype: str) -> Iterator[str]:
    saved, ours, theirs = states
    if _shapes(ours) != _shapes(theirs):
        yield f"the two sides' states differ in {min(name for name, *_ in _shapes(ours) ^ _shapes(theirs))}"
        return
    updates = ours.progress.optimizer_step, theirs.progress.optimizer_step
    if ours.optimizer == "adam" and updates[0] != updates[1]:
        yield f"its optimizer has counted {updates[1]} updates after step {LAST_STEP}, not {updates[0]}"
    gaps = {slot: _moment_gaps(_read(ours, slot), _read(theirs, slot)) for slot in _MOMENTS}
    start, one, other = (_read(state, "master") for state in states)
    changes = _change_gaps(start, one, other, _read(saved, "exp_avg_sq"))
    for what, parts in (*gaps.items(), ("change in weights", changes)):
        name, gap = _worst(parts, dtype)
        if not gap <= tolerances.MINIATURE[dtype].weights:
            yield f"its {what} after step {LAST_STEP} is {gap:.2%} off{name and ' in '}{name}"


def _shapes(state: RunState) -> set[tuple[str, Slot, tuple[int, ...]]]:
    return {
        (name, slot, tuple(tensor.shape))
        for name, slots in state.parameters.items()
        for slot, tensor in slots.items()
        if slot != "master"
    }


def _read(state: RunState, slot: Slot) -> Tensors:
    """A weight is its own master in fp32. `exp_avg_sq` comes as its root, which is of a gradient's size."""
    found = {
        name: values(slots[slot] if slot in slots else slots["weight"])
        for name, slots in state.parameters.items()
        if slot in slots or slot == "master"
    }
    return (
        {name: [abs(x) ** 0.5 for x in row] for name, row in found.items()} if slot == "exp_avg_sq" else found
    )


def _moment_gaps(ours: Tensors, theirs: Tensors) -> dict[str, tuple[float, float]]:
    """For each tensor, its distance beyond rounding and its size."""
    noise = _NOISE * max((math.hypot(*row) for row in ours.values()), default=0.0)
    return {name: _gap(row, theirs[name], noise) for name, row in ours.items()}


def _change_gaps(
    start: Tensors, ours: Tensors, theirs: Tensors, scales: Tensors
) -> dict[str, tuple[float, float]]:
    """Without the elements whose gradient is rounding, which Adam blows up."""
    noise = _NOISE * max((max(row) for row in scales.values()), default=0.0)
    gaps = {}
    for name, first in start.items():
        kept = [at for at in range(len(first)) if name not in scales or not 0 < scales[name][at] < noise]
        one, other = ([side[name][at] - first[at] for at in kept] for side in (ours, theirs))
        gaps[name] = _gap(one, other, _ROUNDING * math.hypot(*ours[name]))
    return gaps


def _gap(ours: Sequence[float], theirs: Sequence[float], rounding: float) -> tuple[float, float]:
    return max(0.0, traces.distance(ours, theirs) - rounding), max(math.hypot(*ours), math.hypot(*theirs))


def _worst(parts: dict[str, tuple[float, float]], dtype: str) -> tuple[str, float]:
    gaps = traces.relative_gaps(parts, dtype)
    return max(gaps.items(), key=lambda each: each[1], default=("", 0.0))
