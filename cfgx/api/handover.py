"""The part of `convert` that `--checkpoint` adds."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cfgx.api.checkpoint_converting import carry_out, checkpoint_path, is_first_rank, summary_of
from cfgx.api.converting import Conversion
from cfgx.api.reading import PathLike
from cfgx.api.same_run import checkpoint_row, run_rows
from cfgx.api.saving import refuse_overwriting
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.base.writing import new_file_bytes
from cfgx.checkpoints.converting import plan_conversion
from cfgx.checkpoints.identity import vocabulary_rows
from cfgx.checkpoints.messages import Request
from cfgx.checkpoints.opening import locate_checkpoint, open_checkpoint
from cfgx.checkpoints.state import RunState
from cfgx.checks.resuming.places import own_checkpoint, step_of
from cfgx.checks.resuming.record import record_of
from cfgx.smoke.results import not_run
from cfgx.translator.continuing import demand_checkpoints, job_facts
from cfgx.translator.ledger import Row
from cfgx.translator.reading import Reading
from cfgx.translator.resuming import START, START_FOLDER


class Handover:
    """Takes the run of `source` over to the job that is written into `folder`."""

    def __init__(self, checkpoint: PathLike, source: Reading, target: str, folder: str, force: bool) -> None:
        demand_checkpoints(source.dialect)
        demand_checkpoints(target)
        self._checkpoint, self._folder, self._force = checkpoint_path(checkpoint), folder, force
        self._source, self._saved_by = source, job_facts(source)

    def missing_values(self, source: Reading) -> dict[str, object]:
        """The vocabulary, where only the job's tokenizer would tell it."""
        if not source.is_unknown("model.vocab"):
            return {}
        rows = vocabulary_rows(open_checkpoint(Path(self._checkpoint), self._saved_by))
        return {"model.vocab": rows} if rows else {}

    def plan(self, target: Reading) -> list[Row]:
        """The ledger's rows. Raises what would stop the conversion."""
        output = os.path.normpath(os.path.join(self._folder, START_FOLDER))
        jobs = self._saved_by, job_facts(target)
        state = open_checkpoint(Path(self._checkpoint), self._saved_by)
        record = record_of(state)
        self._request = Request(self._checkpoint, target.dialect, output, *jobs, False, self._force, record)
        planned = summary_of(plan_conversion(self._request), self._request)
        note = f"the state after step {planned.step}" if planned.step is not None else ""
        moved = Row("--checkpoint", self._checkpoint, "exact", START, note, "stated", ("checkpoint.load",))
        return [moved, *planned.ledger, *run_rows(state, record, self._source), *self._newer_step(state)]

    def _newer_step(self, state: RunState) -> Iterator[Row]:
        """To name one of the job's own saves is to choose it."""
        own, step = own_checkpoint(self._source), state.progress.step
        if own and step is not None and step_of(own.path) > step:
            is_chosen = own.path.parent.resolve() in state.folder.resolve().parents
            note = f"the job has since saved {own.path}, and the output goes back to step {step}"
            yield checkpoint_row("newer step", "manual" if is_chosen else "changed", note)

    def carry_out(self, result: Conversion, progress: Callable[[str], None]) -> bool:
        """It comes before the job's files, so that those never lack their checkpoint.

        Returns whether this rank is the one to write them.
        """
        refuse_overwriting(_not_yet_written(result.contents), result.source.job.own_files(), self._force)
        result.checkpoint = carry_out(self._request, progress)
        result.ledger += [row for row in result.checkpoint.ledger if row not in result.ledger]
        result.findings += self._earlier_run()
        if not is_first_rank():
            result.verification, result.must_verify = not_run("only the first rank runs it"), False
        return is_first_rank()

    def _earlier_run(self) -> Iterator[Finding]:
        """A job's own checkpoints come before the converted one."""
        own = Path(self._folder, "output")
        with suppress(CfgxError):
            step = locate_checkpoint(own)[1]
            message = "the job would resume from this checkpoint of an earlier run, not the converted one"
            hint = "Move it away, or start the job with another OUTPUT_DIR."
            yield Finding("stale-output", "warning", message, Position(str(step)), hint)


def _not_yet_written(texts: Mapping[str, str]) -> list[str]:
    """A command that is run again after an interruption may find its own files."""
    return [
        path
        for path, text in texts.items()
        if not (os.path.isfile(path) and Path(path).read_bytes() == new_file_bytes(path, text))
    ]
