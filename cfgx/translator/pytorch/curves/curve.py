"""Puts a schedule into the Plan from the arguments of one scheduler."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.reading import Setting


class Curve:
    """Puts the Plan's schedule from a scheduler's arguments, which may be unknown."""

    def __init__(self, draft: Draft, chosen: Setting, arguments: CallArguments) -> None:
        self.draft, self.chosen, self.arguments = draft, chosen, arguments
        self.needs_older_torch = False  # a recent torch would draw another curve

    def value(self, name: str) -> Any:
        return self.arguments[name].value

    @property
    def peak(self) -> Any:
        return self.draft.get("optimizer.lr")

    def fix(self, values: Mapping[PlanKey, Any]) -> None:
        """Put what the class itself decides, whatever its arguments are."""
        for key, value in values.items():
            self.draft.put(key, value, self.chosen)

    def take(self, key: PlanKey, name: str) -> None:
        self.draft.take(key, self.arguments[name])

    def derive(self, key: PlanKey, formula: str, function: Callable[..., Any], *names: str) -> None:
        """Put a value computed from arguments; the name `lr` stands for the optimizer's rate."""
        settings = [self.arguments[name] for name in names if name != "lr"]
        value = compute(function, *(self.peak if name == "lr" else self.value(name) for name in names))
        if isinstance(value, Unknown):
            value = Unknown(f"it is {formula}, and {value.reason}", value.position, value.inputs)
        self.draft.put(key, value, *settings, self.chosen, how=formula)

    def set_peak(self, setting: Setting, value: Any) -> None:
        """For a scheduler that overwrites the optimizer's own rate."""
        for other in self.draft.settings.values():
            if "optimizer.lr" in other.keys and other.value != value:
                other.keys.remove("optimizer.lr")
                other.note = "the scheduler sets the learning rate itself"
        self.draft.put("optimizer.lr", value, setting)

    def give_up(self, reason: str) -> None:
        unknown = Unknown(reason, self.chosen.position)
        for key in ("schedule.warmup", "schedule.decay"):
            self.draft.put(key, unknown, self.chosen, *self.arguments.stated.values())

    def is_zero(self, name: str) -> bool:
        value = self.value(name)
        return not isinstance(value, Unknown) and not value

    def warm_up(self, name: str, start: int, formula: str, end: Callable[[Any], Any]) -> None:
        """A linear warm-up from 0 whose length is the argument `name`."""
        if self.is_zero(name):
            self.draft.put("schedule.warmup", "none", self.arguments[name])
        else:
            self.fix({"schedule.warmup": "linear", "schedule.warmup_start": start, "schedule.start_lr": 0})
            self.derive("schedule.warmup_end", formula, end, name)
