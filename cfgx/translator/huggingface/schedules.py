"""The Trainer's own schedules, in the terms of the Plan."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.frameworks import transformers
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.arguments import TrainerArguments
from cfgx.translator.pytorch.arguments import CallArguments as Keywords
from cfgx.translator.reading import Setting

WSD_DECAYS = {"linear": "linear", "cosine": "cosine", "1-sqrt": "sqrt"}
_KWARGS = "lr_scheduler_kwargs"


def warmup_steps(args: TrainerArguments) -> tuple[Any, tuple[Setting, ...]]:
    """The warm-up's length in steps, and the settings that give it."""
    count, steps = args["warmup_steps"], args.draft.get("run.steps")
    share = count
    if args.is_set("warmup_ratio") and count.value == 0:
        share = args["warmup_ratio"]
    elif isinstance(count.value, Unknown) or count.value is None or count.value >= 1 or count.value <= 0:
        return compute(lambda value: max(0, int(value or 0)), count.value), (count,)
    length = compute(lambda total, part: math.ceil(total * part), steps, share.value)
    return length, (share, *([count] if count.stated and count is not share else []))


def read_schedule(args: TrainerArguments) -> None:
    draft, chosen, keywords = args.draft, args["lr_scheduler_type"], args[_KWARGS]
    warmup, warmups = warmup_steps(args)
    values = keywords.value if isinstance(keywords.value, Table | Unknown) else Table()
    if args.front_end is not None and isinstance(values, Table):
        values = args.front_end.schedule_keywords(values, warmup)
    TrainerCurve(draft, chosen, warmup, warmups, values, keywords.name).read()
    args.link("schedule.decay", _KWARGS)
    if chosen.value == "constant":
        args.ignore("the constant schedule has no warm-up", "warmup_steps", "warmup_ratio")
    elif warmup == 0:
        args.link("schedule.warmup", "warmup_ratio")
    args.ignore("warmup_steps overrides it", "warmup_ratio")


class TrainerCurve:
    """Puts the Plan's schedule from one `lr_scheduler_type`, its warm-up and its further arguments."""

    def __init__(
        self,
        draft: Draft,
        chosen: Setting,
        warmup: Any,
        warmups: tuple[Setting, ...],
        keywords: Table | Unknown,
        label: str = _KWARGS,
    ) -> None:
        self.draft, self.chosen, self.warmup, self.warmups = draft, chosen, warmup, warmups
        self.name = chosen.value if isinstance(chosen.value, str) else ""
        self.steps, self.peak = draft.get("run.steps"), draft.get("optimizer.lr")
        hidden = keywords if isinstance(keywords, Unknown) else None
        values = keywords if isinstance(keywords, Table) else Table()
        owner = f"{_KWARGS}.{self.name}"
        self.keywords = Keywords(draft, label, SCHEMA, owner, values, draft.release, hidden)

    def read(self) -> None:
        if self.name not in _CURVES:
            reason = f"the schedule {self.name} follows the evaluation's results"
            return self.give_up(self.chosen.value if isinstance(self.chosen.value, Unknown) else reason)
        _CURVES[self.name](self)
        for name, setting in self.keywords.stated.items():
            if f"{self.keywords.owner}.{name}" not in schema(SCHEMA) or self.name.startswith("constant"):
                self.draft.mark(setting, "inert", f"the {self.name} schedule has no such argument")
            else:
                self.draft.link("schedule.decay", setting)
        return None

    def give_up(self, reason: str | Unknown) -> None:
        unknown = Unknown(reason, self.chosen.position) if isinstance(reason, str) else reason
        for key in ("schedule.warmup", "schedule.decay"):
            self.put(key, unknown, *self.warmups, *self.keywords.stated.values())

    def put(self, key: PlanKey, value: Any, *settings: Setting) -> None:
        self.draft.put(key, value, *settings, self.chosen)

    def get(self, name: str) -> Any:
        return self.keywords[name].value

    def warm_up(self, start: int = 0, end: Any = None, low: Any = 0, shape: Any = "linear") -> None:
        if self.warmup == 0:
            self.put("schedule.warmup", "none", *self.warmups)
            return
        self.put("schedule.warmup", shape)
        self.put("schedule.warmup_start", start)
        self.put("schedule.start_lr", low)
        self.put("schedule.warmup_end", self.warmup if end is None else end, *self.warmups)

    def decay(self, shape: Any, floor: Any = 0, start: Any = None, end: Any = None) -> None:
        self.put("schedule.decay", shape)
        self.put("schedule.decay_start", self.warmup if start is None else start, *self.warmups)
        self.put("schedule.decay_end", self.steps if end is None else end)
        self.put("schedule.min_lr", floor)

    def cosine(self, floor: Any = 0, shift: int = 0, cycles: Any = None) -> None:
        cycles = self.get("num_cycles") if cycles is None else cycles
        start = compute(lambda warm: warm - shift, self.warmup)
        if cycles == 0.5:
            end = compute(lambda total: total - shift, self.steps)
        else:
            end = compute(
                lambda w, total, n: w - shift + (total - w) / (2 * n), self.warmup, self.steps, cycles
            )
        self.decay("cosine", floor, start, end)
        self.put("schedule.runs_on", True)

    def floor(self) -> Any:
        rate, share = self.get("min_lr"), self.get("min_lr_rate")
        if rate is None and share is None:
            return Unknown(f"{self.name} is given neither min_lr nor min_lr_rate", self.chosen.position)
        return rate if rate is not None else compute(lambda part, peak: part * peak, share, self.peak)


def _constant(curve: TrainerCurve) -> None:
    curve.put("schedule.warmup", "none")
    curve.put("schedule.decay", "constant")


def _held(curve: TrainerCurve) -> None:
    curve.warm_up()
    curve.put("schedule.decay", "constant")


def _linear(curve: TrainerCurve) -> None:
    curve.warm_up()
    curve.decay("linear")


def _cosine(curve: TrainerCurve) -> None:
    curve.warm_up()
    curve.cosine(curve.floor() if curve.name.endswith("min_lr") else 0)


def _restarts(curve: TrainerCurve) -> None:
    if curve.get("num_cycles") != 1:
        return curve.give_up("cfgx cannot translate a cosine schedule with restarts")
    curve.warm_up()
    return curve.cosine(cycles=0.5)


def _cosine_ahead(curve: TrainerCurve) -> None:
    first, last = curve.get("warmup_lr_rate"), compute(lambda warm: warm - 1, curve.warmup)
    if first is None:
        curve.warm_up(-1, last)
    else:
        curve.warm_up(0, compute(max, 1, last), compute(lambda part, peak: part * peak, first, curve.peak))
    curve.cosine(curve.floor(), shift=1)


def _polynomial(curve: TrainerCurve) -> None:
    curve.warm_up()
    curve.decay("polynomial", curve.get("lr_end"))
    curve.put("schedule.power", curve.get("power"))


def _inverse_sqrt(curve: TrainerCurve) -> None:
    if curve.warmup == 0 or curve.get("timescale") not in (None, curve.warmup):
        return curve.give_up("cfgx cannot translate an inverse square root schedule with its own timescale")
    curve.warm_up()
    curve.put("schedule.decay", "inverse-sqrt")
    return curve.put("schedule.decay_start", curve.warmup, *curve.warmups)


def _stable_then_decay(curve: TrainerCurve) -> None:
    rise, fall = curve.get("warmup_type"), curve.get("decay_type")
    if rise not in ("linear", "cosine") or fall not in tuple(WSD_DECAYS) or curve.get("num_cycles") != 0.5:
        return curve.give_up("cfgx cannot translate this warmup_stable_decay schedule")
    floor = compute(lambda part, peak: part * peak, curve.get("min_lr_ratio"), curve.peak)
    floor = 0 if curve.get("min_lr_ratio") == 0 else floor
    stable, length = curve.get("num_stable_steps"), curve.get("num_decay_steps")
    if stable is None:
        start = compute(lambda total, last: total - last, curve.steps, length)
    else:
        start = compute(lambda warm, held: warm + held, curve.warmup, stable)
    from_floor = transformers.WSD_WARMS_UP_FROM_FLOOR.holds_in(curve.draft.release)
    curve.warm_up(low=floor if from_floor else 0, shape=rise)
    return curve.decay(WSD_DECAYS[fall], floor, start, compute(lambda at, last: at + last, start, length))


_CURVES: dict[str, Callable[[TrainerCurve], None]] = {
    "constant": _constant,
    "constant_with_warmup": _held,
    "linear": _linear,
    "cosine": _cosine,
    "cosine_with_min_lr": _cosine,
    "cosine_with_restarts": _restarts,
    "cosine_warmup_with_min_lr": _cosine_ahead,
    "polynomial": _polynomial,
    "inverse_sqrt": _inverse_sqrt,
    "warmup_stable_decay": _stable_then_decay,
}
