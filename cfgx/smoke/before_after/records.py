"""Compares what the recorder wrote in two runs."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from cfgx.runtime.running import hook_variables
from cfgx.smoke import tolerances

RECORDER = Path(__file__).parent / "recorder"


class Record(NamedTuple):
    """A whole run: the ranks' losses are averaged, and their shards summed."""

    losses: list[float | None]
    rates: list[list[float]]
    moved: float
    waves: list[list[float]]
    half: bool
    device: str


def recorder_environment(folder: Path) -> dict[str, str]:
    return hook_variables(RECORDER) | {"CFGX_RUN_FOLDER": str(folder), "CFGX_OBSERVER": "cfgx_recorder"}


def load_record(folder: Path) -> Record | None:
    """None if no optimizer took a step."""
    ranks = sorted((json.loads(path.read_text()) for path in folder.glob("*.json")), key=lambda r: r["rank"])
    if not ranks:
        return None
    shards: list[dict[str, Any]] = []
    for rank in ranks:
        if not any(
            all(math.isclose(rank[key], other[key], rel_tol=1e-9) for key in ("moved", "size"))
            for other in shards
        ):
            shards.append(rank)
    losses, rates = [], []
    for index in range(max(len(rank["updates"]) for rank in ranks)):
        updates = [rank["updates"][index] for rank in ranks if index < len(rank["updates"])]
        seen = [update["loss"] for update in updates if update["loss"] is not None]
        losses.append(sum(seen) / len(seen) if seen else None)
        rates.append(sorted({rate for update in updates for rate in update["rates"]}))
    waves: list[list[float]] = [
        list(map(sum, zip(*(shard["waves"][way] for shard in shards), strict=True))) for way in (0, 1)
    ]
    moved = math.sqrt(sum(shard["moved"] for shard in shards))
    return Record(losses, rates, moved, waves, any(rank["half"] for rank in ranks), ranks[0]["device"])


def differences(before: Record, after: Record) -> list[str]:
    """A sentence for each way in which the runs differ."""
    if len(before.losses) != len(after.losses):
        return [f"the optimizer took {len(before.losses)} steps before, and {len(after.losses)} after"]
    found = []
    if before.half != after.half:
        found.append(f"only the run {'before' if before.half else 'after'} computed in 16 bits")
    tolerance = tolerances.OWN_RUN_IN_16_BITS if before.half and after.half else tolerances.OWN_RUN_IN_FP32
    peak = max((rate for rates in before.rates for rate in rates), default=0.0)
    for step, (old, new) in enumerate(zip(before.rates, after.rates, strict=True), 1):
        if not (_covers(old, new, peak) and _covers(new, old, peak)):
            found.append(f"step {step} has the learning rates {old} before, and {new} after")
            break
    largest = max((abs(loss) for loss in before.losses if loss is not None), default=0.0)
    for step, (was, now) in enumerate(zip(before.losses, after.losses, strict=True), 1):
        if was is not None and now is not None and not abs(was - now) <= tolerance.loss * largest:
            found.append(f"step {step} has the loss {was:.6g} before, and {now:.6g} after")
            break
    gap = weight_gap(before, after)
    if not gap <= tolerance.weights:
        found.append(f"the final weights differ by {gap:.1%} of the distance that they moved")
    return found


def _covers(rates: list[float], others: list[float], peak: float) -> bool:
    return all(
        any(abs(rate - other) <= tolerances.LEARNING_RATE * peak for other in others) for rate in rates
    )


def weight_gap(before: Record, after: Record) -> float:
    """An estimate of the distance between the final weights, as a share of how far they moved.

    Only movement counts, since one optimizer may hold a layer that is never used, and the other not. Other
    first values still show, as they pick the waves.
    """
    apart = min(
        math.dist(old, new) / math.sqrt(len(old)) for old, new in zip(before.waves, after.waves, strict=True)
    )
    apart = max(apart, abs(before.moved - after.moved))
    if before.moved:
        return apart / before.moved
    return math.inf if apart else 0.0
