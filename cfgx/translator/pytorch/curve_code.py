"""Writes a Plan's schedule as the function `learning_rate(step)`, and reads that function back."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.codegen.literals import whole
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.schedule import DECAYS_TO_A_FLOOR

if TYPE_CHECKING:
    from cfgx.syntax.python.values import Function
    from cfgx.translator.draft import Draft
    from cfgx.translator.pytorch.module import WrittenModule

FUNCTION = "learning_rate"
PEAK = "LEARNING_RATE"

# The constants that a curve may use, and the key that each holds.
_KEYS: dict[str, PlanKey] = {
    "STEPS_PER_EPOCH": "schedule.hold",
    "FIRST_LR": "schedule.first_lr",
    "START_LR": "schedule.start_lr",
    "WARMUP_START": "schedule.warmup_start",
    "WARMUP_END": "schedule.warmup_end",
    "DECAY_START": "schedule.decay_start",
    "DECAY_END": "schedule.decay_end",
    "MIN_LR": "schedule.min_lr",
    "LOWEST_LR": "schedule.lowest_lr",
    "DECAY_GAIN": "schedule.gain",
    "DECAY_POWER": "schedule.power",
    "DECAY_FACTOR": "schedule.gamma",
    "MILESTONES": "schedule.milestones",
    "DECAY_PERIOD": "schedule.period",
}
_STEP_COUNTS = ("WARMUP_START", "WARMUP_END", "DECAY_START", "DECAY_END", "DECAY_PERIOD")


def is_writable(module: WrittenModule) -> bool:
    """Whether the curve's shape is known. Unknown numbers in it become required inputs."""
    schedule = module.output.plan.schedule
    return (
        schedule.warmup is not None
        and schedule.decay is not None
        and not module.output.reading.is_unknown("schedule.milestones")
    )


def write_curve(module: WrittenModule) -> None:
    """Add the schedule's constants and `learning_rate(step)`. The module must define LEARNING_RATE."""
    output = module.output
    output.exact("schedule", f"{FUNCTION}()")
    if output.plan.optimizer.lr == 0:
        note = f"the scheduler divides by {PEAK}, which is 0; give --set optimizer.lr=RATE"
        output.changed(("schedule", "optimizer.lr"), f"{FUNCTION}()", note)
    _choose_shape(module)
    module.define(FUNCTION)
    for name in _KEYS:
        if name in module.used_names:
            _write_constant(module, name)


def _choose_shape(module: WrittenModule) -> None:
    reading, plan = module.output.reading, module.output.plan
    schedule = plan.schedule

    def differs(key: PlanKey, usual: object) -> bool:
        return reading.is_unknown(key) or plan.get(key) not in (None, usual)

    if schedule.decay == "inverse-sqrt":
        runs_on = bool(schedule.runs_on) or not differs("schedule.decay_end", None)
    else:
        runs_on = bool(schedule.runs_on) and schedule.decay in DECAYS_TO_A_FLOOR
    module.choose(
        warmup=schedule.warmup or "none",
        decay=schedule.decay or "constant",
        runs_on=runs_on,
        by_epoch=differs("schedule.hold", 1),
        has_first_lr=reading.is_unknown("schedule.warmup_start") or (schedule.warmup_start or 0) > 0,
        has_start_lr=differs("schedule.start_lr", 0),
        has_warmup_start=differs("schedule.warmup_start", 0),
        has_decay_start=differs(
            "schedule.decay_start", 0 if schedule.warmup == "none" else schedule.warmup_end
        ),
        has_lowest_lr=differs("schedule.lowest_lr", 0),
        has_gain=differs("schedule.gain", 1),
    )


def _write_constant(module: WrittenModule, name: str) -> None:
    output, key = module.output, _KEYS[name]
    if key == "schedule.first_lr" and key not in output.reading.origins:
        key = "schedule.start_lr"
    value = output.plan.get(key)
    if output.reading.is_unknown(key):
        module.setting(name, key, kind="int" if key == "schedule.hold" else "float")
    elif key == "schedule.milestones":
        module.constant(name, [whole(milestone) for milestone in value or ()])
    elif name in _STEP_COUNTS:
        module.constant(name, whole(value or 0))
    else:
        module.constant(name, 0.0 if value is None else value)


def read_curve(draft: Draft, function: Function, constants: Mapping[str, Any]) -> bool:
    """Put the schedule of a written `learning_rate`, given its module's globals. False once it is edited."""
    from cfgx.codegen.matching import matches
    from cfgx.syntax.python.values import settle

    shape = matches("curve", FUNCTION, function.node)
    mentioned = {node.id for node in ast.walk(function.node) if isinstance(node, ast.Name)}
    names = [name for name in _KEYS if name in mentioned]
    if shape is None or any(name not in constants for name in (PEAK, *names)):
        return False
    warmup, decay = shape["warmup"], shape["decay"]
    curve = draft.state(f"{function.name}()", f"{warmup} warm-up, {decay}", function.position)
    draft.put("schedule.warmup", warmup, curve)
    draft.put("schedule.decay", decay, curve)
    if shape.get("runs_on"):
        draft.put("schedule.runs_on", True, curve)
    positions = getattr(constants, "positions", {})
    for name in names:
        draft.take(_KEYS[name], draft.state(name, settle(constants[name]), positions.get(name)))
    if "DECAY_START" not in names and decay not in ("constant", "milestones"):
        start = 0 if warmup == "none" else draft.get("schedule.warmup_end")
        draft.put("schedule.decay_start", start, curve, how="the end of warm-up")
    peak, rate = settle(constants[PEAK]), draft.get("optimizer.lr")
    if not isinstance(peak, Unknown) and peak != rate and draft.origins.get("optimizer.lr") is not None:
        draft.put("optimizer.lr", peak, draft.state(PEAK, peak, positions.get(PEAK)))
    return True
