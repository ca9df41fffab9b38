"""Run length and learning rate: Megatron's own flags where they give the same curve, else entry.py."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from cfgx.codegen.shell import ShellCode
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan, samples_before
from cfgx.schemas.schedule import Schedule
from cfgx.translator.comparison import first_different_step
from cfgx.translator.megatron import entry_code
from cfgx.translator.megatron.read_batch import BATCH_SCHEDULE
from cfgx.translator.megatron.read_schedule import STYLE, WSD_SHAPES
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.megatron.write_entry import MegatronEntry
from cfgx.translator.output import Keys
from cfgx.translator.pytorch import curve_code

if TYPE_CHECKING:
    from cfgx.translator.nearest_curve import Outline

_GROUP = "SCHEDULE"
_WSD_STYLES = {shape: style for style, shape in WSD_SHAPES.items()}
_HAVE_FLAGS: tuple[PlanKey, ...] = (
    "schedule.warmup_end",
    "schedule.start_lr",
    "schedule.decay_start",
    "schedule.decay_end",
    "schedule.min_lr",
)
_Flags = dict[str, Any]


def write_schedule(script: MegatronScript, entry: MegatronEntry) -> None:
    unknown = script.output.reading.unknown_keys("schedule.")
    if not curve_code.is_writable(entry.module):
        _write_length(script, "iters")
        _ask_for_schedule(script)
    elif unknown and _asks_in_flags(script, unknown):
        _write_length(script, "iters")
        _write_plain_schedule(script)
    elif not unknown and (found := _own_flags(script)):
        _write_flags(script, *found)
    elif script.output.native:
        _write_nearest(script, is_known=not unknown)
    else:
        _write_length(script, "iters")
        _write_curve(script, entry)


def _write_flags(script: MegatronScript, unit: str, flags: _Flags) -> None:
    _write_length(script, unit)
    for flag, value in flags.items():
        script.add(_GROUP, flag, value)
    _settle(script, unit)


def _write_nearest(script: MegatronScript, *, is_known: bool) -> None:
    from cfgx.translator import nearest_curve

    plan = script.plan
    curves = [
        _own_curve(plan, decay, outline)
        for outline in (nearest_curve.outlines(plan) if is_known else ())
        for decay in ("constant", *_WSD_STYLES, "inverse-sqrt")
    ]
    candidates = [(found, curve) for curve in curves if (found := _flags_of(script, curve))]
    if not candidates:
        _write_length(script, "iters")
        _ask_for_schedule(script)
        nearest_curve.settle_unmeasured(script.output, STYLE)
        return
    (unit, flags), curve = nearest_curve.nearest(plan, candidates)
    _write_flags(script, unit, flags)
    nearest_curve.settle_nearest(script.output, curve, STYLE)


def _own_curve(plan: Plan, decay: str, outline: Outline) -> Schedule:
    is_endless = decay in ("constant", "inverse-sqrt")
    return Schedule.model_construct(
        warmup="linear" if outline.warmup else "none",
        warmup_end=outline.warmup,
        start_lr=outline.first if outline.warmup else 0,
        decay=decay,
        decay_start=(outline.warmup or 1 / plan.get("batch.global"))
        if decay == "inverse-sqrt"
        else outline.start,
        decay_end=None if is_endless else outline.end,
        min_lr=0 if is_endless else outline.floor,
    )


def _write_length(script: MegatronScript, unit: str) -> None:
    plan, run = script.plan, script.plan.run
    if run.steps is None:
        why = (
            f"the optimizer steps of {run.epochs:g} epochs"
            if run.epochs
            else "the optimizer steps of the run"
        )
        script.ask("TRAINING", "--train-iters", "run.steps", why)
    elif unit == "iters":
        script.put("TRAINING", "--train-iters", "run.steps")
    else:
        ramp = plan.batch.ramp if script.has(BATCH_SCHEDULE) else None
        samples = samples_before(ramp or ((0, plan.get("batch.global")),), run.steps)
        script.add("TRAINING", "--train-samples", samples, keys="run.steps")
    script.output.exact("run.epochs", f"--train-{unit}", "Megatron counts steps, not epochs")


def _settle(script: MegatronScript, unit: str) -> None:
    script.output.exact("schedule", STYLE)
    warmup = "--lr-warmup-fraction" if script.has("--lr-warmup-fraction") else f"--lr-warmup-{unit}"
    keys_of_flag: dict[str, Keys] = {
        warmup: ("schedule.warmup", "schedule.warmup_start", "schedule.warmup_end"),
        "--lr-warmup-init": ("schedule.start_lr", "schedule.first_lr"),
        f"--lr-decay-{unit}": "schedule.decay_end",
        f"--lr-wsd-decay-{unit}": "schedule.decay_start",
        "--min-lr": "schedule.min_lr",
    }
    for flag, keys in keys_of_flag.items():
        if script.has(flag):
            script.output.exact(keys, flag)


def _own_flags(script: MegatronScript) -> tuple[str, _Flags] | None:
    """The unit of the run, and flags that give the Plan's rate at every step; None if there are none."""
    plan = script.plan
    nearest = _nearest_curve(plan)
    if (
        nearest is None
        or first_different_step(plan, plan.model_copy(update={"schedule": nearest})) is not None
    ):
        return None
    return _flags_of(script, nearest)


def _flags_of(script: MegatronScript, curve: Schedule) -> tuple[str, _Flags] | None:
    plan = script.plan
    units = {"iters": 1} if not script.has(BATCH_SCHEDULE) else {}
    if plan.run.steps:
        units["samples"] = plan.get("batch.global")
    if "samples" in units and plan.data.samples not in (None, plan.consumed_samples()):
        units = {"samples": units["samples"], **units}  # only --train-samples plans for that many
    for by_fraction in (False, True):
        for unit, scale in units.items():
            flags = _in_unit(curve, plan, unit, scale, by_fraction)
            if flags is not None and all(map(script.offers, flags)):
                return unit, flags
    return None


def _nearest_curve(plan: Plan) -> Schedule | None:
    """The Plan's curve as far as Megatron's scheduler has its parts."""
    schedule, peak = plan.schedule, plan.optimizer.lr
    decay = "linear" if schedule.decay == "polynomial" else schedule.decay
    warmup = max(0.0, schedule.warmup_end or 0) if schedule.warmup != "none" else 0
    # A warm-up that began before the first step is one that starts higher.
    first = schedule.rate(0, peak or 0) if warmup else 0
    start, end, floor = schedule.decay_start or 0, schedule.decay_end, schedule.min_lr or 0
    if (peak is None and schedule.warmup_start) or (peak is not None and max(first, floor) > peak):
        return None
    if decay == "inverse-sqrt":
        start = warmup or 1 / plan.get("batch.global")
    elif decay != "constant" and (decay not in _WSD_STYLES or end is None or not 0 <= start < end):
        return None
    if decay != "constant" and end is not None and end <= warmup:
        return None
    return Schedule.model_construct(
        warmup="linear" if warmup else "none",
        warmup_end=warmup,
        start_lr=first,
        decay=decay,
        decay_start=start,
        decay_end=None if decay == "constant" else end,
        min_lr=floor,
    )


def _in_unit(curve: Schedule, plan: Plan, unit: str, scale: int, by_fraction: bool) -> _Flags | None:
    warmup, end = (curve.warmup_end or 0) * scale, curve.decay_end and curve.decay_end * scale
    run = None if plan.run.steps is None else plan.clock(plan.run.steps) * scale
    if end is None and run is not None and (warmup >= run or by_fraction):
        # Even a constant rate needs a decay length beyond its warm-up.
        end = math.ceil(max(warmup + 1, run))
    flags: _Flags = {STYLE: "inverse-square-root" if curve.decay == "inverse-sqrt" else curve.decay}
    lengths = {f"--lr-warmup-{unit}": warmup}
    if by_fraction:
        if not end:
            return None
        flags["--lr-warmup-fraction"], lengths = warmup / end, {}
    if end is not None:
        lengths[f"--lr-decay-{unit}"] = end
    start = (curve.decay_start or 0) * scale
    if curve.decay in _WSD_STYLES and (curve.decay not in ("linear", "cosine") or start != warmup):
        flags |= {STYLE: "WSD", "--lr-wsd-decay-style": _WSD_STYLES[curve.decay]}
        lengths[f"--lr-wsd-decay-{unit}"] = (end or 0) - start
    if any(abs(length - round(length)) > 1e-9 + 1e-14 * length for length in lengths.values()):
        return None
    flags |= {flag: round(length) for flag, length in lengths.items()}
    if curve.start_lr:
        flags["--lr-warmup-init"] = curve.start_lr
    return flags if curve.decay == "constant" else {**flags, "--min-lr": curve.min_lr}


def _asks_in_flags(script: MegatronScript, unknown: list[PlanKey]) -> bool:
    """Whether the curve is one of Megatron's own, with only some numbers missing."""
    schedule = script.plan.schedule
    warmup = schedule.warmup_end if schedule.warmup == "linear" else 0
    extras = (schedule.warmup_start, schedule.runs_on, schedule.lowest_lr)
    origins = script.output.reading.origins
    start, end = origins.get("schedule.decay_start"), origins.get("schedule.warmup_end")
    # Two unknowns are the same step only if they have the same cause.
    follows = warmup is not None or (start is not None and end is not None and start.detail == end.detail)
    return (
        all(key in _HAVE_FLAGS for key in unknown)
        and schedule.warmup in ("none", "linear")
        and schedule.decay in ("constant", "linear", "cosine")
        and (schedule.decay == "constant" or (schedule.decay_start == warmup and follows))
        and not any(extras)
        and {schedule.hold, schedule.gain} <= {None, 1}
        and all((length or 0) % 1 == 0 for length in (warmup, schedule.decay_end))
        and not script.plan.batch.ramp
    )


def _write_plain_schedule(script: MegatronScript) -> None:
    schedule = script.plan.schedule
    script.output.exact("schedule", STYLE)
    if schedule.decay is not None:
        script.add(_GROUP, STYLE, schedule.decay)
    if schedule.warmup != "none":
        _put_steps(script, "--lr-warmup-iters", "schedule.warmup_end")
        if schedule.start_lr != 0:
            script.offer(_GROUP, "--lr-warmup-init", "schedule.start_lr")
    if schedule.decay != "constant":
        _put_steps(script, "--lr-decay-iters", "schedule.decay_end")
        if schedule.decay is None or "schedule.min_lr" in script.output.reading.origins:
            script.put(_GROUP, "--min-lr", "schedule.min_lr")


def _put_steps(script: MegatronScript, flag: str, key: PlanKey) -> None:
    steps = script.plan.get(key)
    if steps is None or steps % 1:
        script.ask(_GROUP, flag, key, "in optimizer steps from the start")
    else:
        script.add(_GROUP, flag, int(steps), keys=key)


def _ask_for_schedule(script: MegatronScript) -> None:
    key = script.output.reading.unknown_keys("schedule.")[0]
    script.ask(_GROUP, STYLE, key, "constant, linear, cosine or inverse-square-root")
    _write_plain_schedule(script)
    script.output.exact("schedule", STYLE, "it is a required input of the converted job")
    if script.plan.schedule.warmup not in (None, "none", "linear"):
        script.output.changed("schedule.warmup", "--lr-warmup-iters", "Megatron warms up linearly")


def _write_curve(script: MegatronScript, entry: MegatronEntry) -> None:
    module = entry.module
    script.add(_GROUP, STYLE, ShellCode("constant  # entry.py replaces the curve"))
    module.gap()
    module.setting(curve_code.PEAK, "optimizer.lr")
    script.output.exact("optimizer.lr", f"--lr, entry.py: {curve_code.PEAK}")
    if script.has(BATCH_SCHEDULE):
        module.constant("FINAL_BATCH", script.plan.get("batch.global"))
    entry.patches.append(entry_code.RAMP_CURVE if script.has(BATCH_SCHEDULE) else entry_code.CURVE)
    curve_code.write_curve(module)
