"""The ledger's rows on whether a job continues the run that saved a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.api.allowing import OF_CHECKPOINT
from cfgx.base.values import Position
from cfgx.checkpoints.state import JobRecord, RunState
from cfgx.checks.resuming.drift import CONSEQUENCES, drifts, not_compared, shown
from cfgx.schemas.plan import is_plan_key
from cfgx.translator.ledger import Row
from cfgx.translator.output import Fate
from cfgx.translator.reading import Reading


def checkpoint_row(what: str, fate: Fate, note: str, position: Position | None = None) -> Row:
    return Row(f"{OF_CHECKPOINT}{what}", True, fate, None, note, "forced", ("checkpoint.load",), position)


def run_rows(state: RunState, record: JobRecord, job: Reading) -> Iterator[Row]:
    if state.optimizer is None and not any(state.progress):
        return  # weights alone start a new run
    found = list(drifts(record, state, job))
    for drift in found:
        origin = job.origins.get(drift.key) if is_plan_key(drift.key) else None
        note = ": ".join(filter(None, (str(drift), CONSEQUENCES.get(drift.key))))
        yield checkpoint_row(drift.key, "changed", note, origin.position if origin else None)
    step, length = state.progress.step or state.progress.optimizer_step, job.plan.run.steps
    if step and length is not None and step >= length:
        note = f"the run is at step {step}, and the job ends at step {length}, so it would train no further"
        yield checkpoint_row("steps left", "changed" if step > length else "equivalent", note)
    (saved,), stated = record.get("data.blend", [None]), job.plan.data.blend
    if saved and stated and list(stated) != saved and all(drift.key != "data.blend" for drift in found):
        note = f"it was saved with {shown(saved)}; the job's data files were not read, and are assumed equal"
        yield checkpoint_row("data paths", "equivalent", note)
    if unseen := not_compared(record, job):
        note = f"it does not record the job's {', '.join(unseen)}"
        yield checkpoint_row("not compared", "manual", note)
