"""One learning-rate curve that can say what every framework's scheduler does, off-by-ones included."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from cfgx.schemas.section import Amount, Count, Section, key_field

Warmup = Literal["none", "linear", "log", "cosine"]
Decay = Literal[
    "constant", "linear", "cosine", "polynomial", "halving", "sqrt", "inverse-sqrt", "milestones", "staircase"
]

# What is left of the way from the peak down to `min_lr`, by progress and power.
_REMAINING: dict[str, Callable[[float, float], float]] = {
    "linear": lambda progress, _: 1 - progress,
    "cosine": lambda progress, _: (1 + math.cos(math.pi * progress)) / 2,
    "polynomial": lambda progress, power: math.pow(max(0, 1 - progress), power),
    "halving": lambda progress, _: 2 * math.pow(0.5, progress) - 1,
    "sqrt": lambda progress, _: 1 - math.sqrt(progress),
}
DECAYS_TO_A_FLOOR = frozenset(_REMAINING)
_ZERO_UNLESS_SET = ("warmup_start", "warmup_end", "start_lr", "decay_start", "min_lr")


class Schedule(Section):
    """The rate as a function of the clock: the optimizer steps finished so far, so 0 at the first.

    Under a batch ramp the clock counts samples, in units of the final global batch. The peak is
    `optimizer.lr`. Warm-up wins where it overlaps decay, and the rate stays at the peak between them.
    """

    warmup: Warmup | None = key_field(
        "The shape of the warm-up, in which the learning rate rises from `start_lr` to the peak learning "
        "rate.",
        if_missing="cannot find the code that builds the learning-rate schedule",
    )
    warmup_start: float | None = key_field(
        "The scheduler step at which the learning rate is `start_lr`. Frameworks differ here by one step.",
        unit="steps",
    )
    warmup_end: float | None = key_field(
        "The scheduler step at which warm-up reaches the peak learning rate.", unit="steps"
    )
    start_lr: Amount | None = key_field("The learning rate at the start of warm-up.")
    first_lr: Amount | None = key_field("The learning rate before `warmup_start`, if it is not `start_lr`.")
    decay: Decay | None = key_field(
        "The shape of the learning-rate decay.",
        if_missing="cannot find the code that builds the learning-rate schedule",
    )
    decay_start: float | None = key_field(
        "The scheduler step at which the learning rate starts to decay.", unit="steps"
    )
    decay_end: float | None = key_field(
        "The scheduler step at which the learning rate reaches `min_lr`.", unit="steps"
    )
    min_lr: Amount | None = key_field("The learning rate at the end of the decay.")
    lowest_lr: Amount | None = key_field(
        "A lower limit on the learning rate, which applies even if `min_lr` is lower."
    )
    runs_on: bool | None = key_field(
        "Whether the decay formula continues after `decay_end`, so that a cosine rises again."
    )
    gain: Amount | None = key_field(
        "A factor on the part of the decay above `min_lr`, for a scheduler that overshoots the peak "
        "learning rate."
    )
    power: Amount | None = key_field("The exponent of a polynomial decay.")
    gamma: Amount | None = key_field(
        "The factor by which the learning rate is multiplied at each milestone, or after each period."
    )
    milestones: tuple[float, ...] | None = key_field(
        "The scheduler steps at which the learning rate is multiplied by `gamma`.", unit="steps"
    )
    period: Annotated[float, Field(gt=0)] | None = key_field(
        "The number of scheduler steps between two drops of a staircase decay.", unit="steps"
    )
    hold: Count | None = key_field(
        "The number of optimizer steps for each scheduler step, as when a scheduler is stepped once per "
        "epoch.",
        unit="steps",
    )

    def rate(self, clock: float, peak: float) -> float:
        """The rate at `clock`. Meaningful only where no field of the schedule is unknown."""
        if self.hold and self.hold > 1:
            clock //= self.hold
        if self.warmup != "none" and clock < (self.warmup_end or 0):
            return self._warmup_rate(clock, peak)
        return max(self._decayed_rate(clock, peak), self.lowest_lr or -math.inf)

    def _decayed_rate(self, clock: float, peak: float) -> float:
        start, floor = self.decay_start or 0, self.min_lr or 0
        gamma = 1 if self.gamma is None else self.gamma
        if self.decay == "milestones":
            return peak * math.pow(gamma, sum(clock >= milestone for milestone in self.milestones or ()))
        if self.decay == "constant" or clock < start:
            return peak
        if self.decay == "staircase":
            return peak * math.pow(gamma, (clock - start) // (self.period or 1))
        if self.decay_end is not None and clock > self.decay_end and not self.runs_on:
            return floor
        if self.decay == "inverse-sqrt":
            return max(floor, peak * math.sqrt(start / clock)) if clock else peak
        length = (self.decay_end or 0) - start
        if length <= 0:
            return floor
        remaining = _REMAINING[self.decay or "linear"]((clock - start) / length, self.power or 0)
        return floor + (peak - floor) * (self.gain or 1) * remaining

    def has_formula_of(self, other: "Schedule") -> bool:
        """Whether both give the same rates for the plain reason that they hold the same numbers."""
        ours, theirs = (
            {name: value or 0 if name in _ZERO_UNLESS_SET else value for name, value in vars(each).items()}
            for each in (self, other)
        )
        return ours == theirs

    def corners(self) -> list[float]:
        """The clocks at which the curve changes its formula."""
        marks = (self.warmup_start, self.warmup_end, self.decay_start, self.decay_end, self.period)
        ticks = [mark for mark in (*marks, *(self.milestones or ())) if mark is not None]
        return [tick * (self.hold or 1) for tick in ticks]

    def _warmup_rate(self, clock: float, peak: float) -> float:
        start, low = self.warmup_start or 0, self.start_lr or 0
        if clock < start:
            return low if self.first_lr is None else self.first_lr
        done, length = clock - start, (self.warmup_end or 0) - start
        if self.warmup == "log":
            share = math.log(done + 1) / math.log(max(2, length))
        elif self.warmup == "cosine":
            share = (1 - math.cos(math.pi * done / length)) / 2
        else:
            share = done / length
        return low + (peak - low) * share
