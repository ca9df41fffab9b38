"""What ColossalAI's dynamic loss scaler asserts, under a Booster and under the legacy engine."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

SCALER = ("initial_scale", "min_scale", "max_scale", "growth_factor", "backoff_factor", "hysteresis")


def scaler_faults(values: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """The settings at fault, the message and the hint."""
    known = {name: value for name, value in values.items() if isinstance(value, int | float)}
    for name, value in known.items():
        holds, wanted = {
            "initial_scale": (value > 0, "above 0"),
            "growth_factor": (value > 1, "above 1"),
            "backoff_factor": (0 < value < 1, "between 0 and 1"),
        }.get(name, (value >= 0, "of 0 or more"))
        if not holds:
            yield (name,), f"the loss scaler rejects {name}={value}", f"Use a value {wanted}."
    for low, high in (("min_scale", "initial_scale"), ("initial_scale", "max_scale")):
        if known.get(low, 0) > known.get(high, 0) > 0:
            message = f"{low}={known[low]} is above {high}={known[high]}"
            yield (low, high), message, "Set initial_scale to a value between min_scale and max_scale."
