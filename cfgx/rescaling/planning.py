"""What rescaling needs to know, and the new layout for a job that is written anew rather than edited."""

from __future__ import annotations

from dataclasses import replace

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.memory.estimating import estimate
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.hardware import Hardware
from cfgx.memory.remedies import remedies
from cfgx.rescaling.layouts import layouts, nearest, obstacle
from cfgx.rescaling.shapes import shape_for
from cfgx.rescaling.spelling import growable
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import KEYS, Plan
from cfgx.translator.ledger import Row, build_ledger
from cfgx.translator.reading import Reading
from cfgx.translator.round_trip import read_back
from cfgx.translator.write import demand_essentials, write_job

MAX_WORLD = 2**24
_SLACK = 1.02
_NEEDED: tuple[PlanKey, ...] = (
    "parallel.tensor",
    "parallel.pipeline",
    "parallel.context",
    "batch.global",
    "batch.ramp",
)


def demand_batch(reading: Reading, world: int) -> None:
    """The present rank count is needed only where the global batch depends on it."""
    if not 1 <= world <= MAX_WORLD:
        message = f"--to-world-size cannot be {world}"
        raise CfgxError("invalid-option", message, hint=f"Give a number of GPUs from 1 to {MAX_WORLD:,}.")
    factors: tuple[PlanKey, ...] = ()
    if reading.is_unknown("batch.global"):
        factors = ("batch.micro", "batch.accumulation")
    elif reading.is_unknown("batch.micro") and reading.is_unknown("batch.accumulation"):
        factors = ("batch.micro",)
    demand_essentials(reading, (*factors, *_NEEDED), "batch size or parallel layout")


def no_layout(reading: Reading, world: int, other_degrees: str = "") -> Finding:
    """`other_degrees` says why a layout with other degrees, which would divide, does not work."""
    plan = reading.plan
    sizes = ", ".join(map(str, nearest(plan, world)))
    others = f"; with other parallel sizes, {other_degrees}" if other_degrees else ""
    message = (
        f"no parallel layout on {world} GPUs keeps the global batch size: {obstacle(plan, world)}{others}"
    )
    hint = (
        f"The nearest world sizes that work are {sizes}."
        if sizes
        else "Change the batch size or the parallel sizes."
    )
    return Finding("no-layout", "error", message, Position(reading.path), hint)


def replanned(reading: Reading, world: int, hardware: Hardware) -> Reading | None:
    """The job's Plan on `world` ranks, for a writer; None if no layout divides."""
    demand_batch(reading, world)
    demand_essentials(reading)
    plan = next(layouts(reading.plan, world, growable(reading)), None)
    if plan is None:
        return None
    plan.parallel.ranks_per_node = shape_for(reading.plan, world, hardware).ranks_per_node
    return replace(reading, plan=plan)


def fitted(
    reading: Reading, target: str, engine: str | None, hardware: Hardware
) -> tuple[Reading, list[Finding]]:
    """With the remedies that the target needs in order to fit, as far as it can be written with them."""

    def written(plan: Plan) -> tuple[Reading, set[str]]:
        output = write_job(replace(reading, plan=plan), target, engine)
        return read_back(output, target), {
            row.setting for row in build_ledger(output) if row.fate == "changed"
        }

    first, differences = written(reading.plan)
    without: set[PlanKey] = set()
    try:
        if MemoryFacts(reading, reading.plan).lacks_adapter_size:
            return reading, []
        while steps := remedies(first, hardware, without=without):
            plan, findings = reading.plan, []
            for step in steps:
                plan = plan.having(step.changes)
                back, now = written(plan)
                if now - differences or estimate(back, hardware).gpu > step.estimate.gpu * _SLACK:
                    without.update(step.changes)
                    break
                findings.append(Finding("to-fit", "info", step.reason, Position(reading.path)))
            else:
                return replace(reading, plan=plan), findings
    except CfgxError:
        pass  # The rules on memory say which fact is missing.
    return reading, []


def with_layout_rows(ledger: list[Row], before: Plan, after: Plan) -> list[Row]:
    """The ledger of a replanned job, in which what the new layout moves is `equivalent`."""
    moved = {
        k: f"{k} goes from {before.get(k)} to {after.get(k)}" for k in KEYS if before.get(k) != after.get(k)
    }
    why = f"for {after.parallel.world} GPUs, with the same global batch"
    rows = []
    for row in ledger:
        if notes := [moved[key] for key in row.keys if key in moved and row.fate != "inert"]:
            note = "; ".join(filter(None, (f"{' and '.join(notes)}, {why}", row.note)))
            value = next((before.get(key) for key in moved if key == row.setting), row.value)
            row = row._replace(fate="equivalent" if row.fate == "exact" else row.fate, note=note, value=value)
        rows.append(row)
    shown = {key for row in rows for key in row.keys if row.fate != "inert"}
    return rows + [
        Row(key, before.get(key), "equivalent", None, f"{note}, {why}", "forced", (key,))
        for key, note in moved.items()
        if key not in shown
    ]
