"""The part of `rescale` that `--checkpoint` adds."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from cfgx.api.allowing import judged
from cfgx.api.checkpoint_converting import (
    CheckpointConversion,
    carry_out,
    checkpoint_path,
    is_first_rank,
    summary_of,
)
from cfgx.api.reading import PathLike
from cfgx.api.rescaling import Rescaling
from cfgx.api.same_run import run_rows
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checkpoints.converting import plan_conversion
from cfgx.checkpoints.formats.deepspeed.files import LATEST_UNIVERSAL
from cfgx.checkpoints.identity import vocabulary_rows
from cfgx.checkpoints.messages import Request
from cfgx.checkpoints.opening import locate_checkpoint, open_checkpoint
from cfgx.checks.resuming.places import own_checkpoint, step_of
from cfgx.checks.resuming.record import record_of
from cfgx.editing.editor import Editor
from cfgx.rescaling.continuing import move_for, pointed_at, pointed_at_kept, with_same_rows
from cfgx.rescaling.rescale import RescaledJob
from cfgx.rescaling.spelling import resuming
from cfgx.translator.continuing import demand_checkpoints, job_facts
from cfgx.translator.ledger import Row
from cfgx.translator.reading import Reading


class Resharding:
    """Takes the run of `before` over to the same job at another layout."""

    def __init__(self, checkpoint: PathLike, before: Reading) -> None:
        demand_checkpoints(before.dialect)
        self._folder, self._before, self._saved_by = (
            Path(checkpoint_path(checkpoint)),
            before,
            job_facts(before),
        )
        self._state = open_checkpoint(self._folder, self._saved_by)
        self._request: Request | None = None
        self._rows: list[Row] = []
        self.planned: CheckpointConversion | None = None

    def plan(self, job: RescaledJob, allow: Collection[str]) -> RescaledJob:
        """The job with the further edits. Raises what would stop the conversion."""
        assert job.after is not None
        self._refuse_older_step()
        editor = with_same_rows(self._before, Editor(job.after), vocabulary_rows(self._state))
        after, progress = editor.reading, self._state.progress
        suffix = f"-step{progress.step or progress.optimizer_step or 0}-ranks{after.plan.parallel.world}"
        move = move_for(after, self._save_folder(), self._state.folder, suffix)
        record, jobs = record_of(self._state), (self._saved_by, job_facts(after))
        request = Request(str(self._folder), after.dialect, str(move.converted), *jobs, record=record)
        self._rows = list(run_rows(self._state, record, self._before))
        job = job._replace(findings=[*job.findings, *judged(self._rows, allow), *self._notes()])
        settled = {"checkpoint-layout", "checkpoint-moves", "padding-changed"}
        findings = [finding for finding in job.findings if finding.code not in settled]
        try:
            plan = plan_conversion(request)
        except CfgxError as error:
            if error.finding.code != "unsupported-checkpoint" or not self._loads_as_it_is(after):
                raise
            if (kept := pointed_at_kept(editor, move)) is None:
                raise
            editor, left = kept
            message = "this checkpoint already loads with the new layout, so it is not converted"
            note = Finding("checkpoint-kept", "info", message, Position(str(self._state.folder)))
            findings = [*job.findings, note, *left]
            return job._replace(findings=findings, after=editor.reading, texts=job.texts | editor.changed)
        self._request, self.planned = request, summary_of(plan, request)
        self.planned.ledger += self._rows
        editor, left = pointed_at(editor, move, any(piece.path == LATEST_UNIVERSAL for piece in plan.pieces))
        findings += [*left, *self.planned.findings]
        return job._replace(findings=findings, after=editor.reading, texts=job.texts | editor.changed)

    def carry_out(self, result: Rescaling, progress: Callable[[str], None]) -> bool:
        """It comes before the job's files. Returns whether this rank is the one to write those."""
        if self._request:
            result.checkpoint = carry_out(self._request, progress)
            result.checkpoint.ledger += self._rows
        return is_first_rank()

    def _notes(self) -> list[Finding]:
        at = Position(str(self._state.folder))
        return [
            Finding("resume-not-compared", "info", row.note, at) for row in self._rows if row.fate == "manual"
        ]

    def _loads_as_it_is(self, after: Reading) -> bool:
        return self._state.format.startswith(after.dialect) and resuming(self._before, after.plan) is None

    def _save_folder(self) -> Path:
        """The given folder, or the one above it where it is one step among the run's saves."""
        above = Path(os.path.normpath(self._folder / os.pardir))
        is_step = self._state.folder.samefile(self._folder) and self._folder.name[-1:].isdecimal()
        with suppress(CfgxError):
            if is_step and not above.samefile(self._before.job.folder or os.curdir):
                locate_checkpoint(above)
                return above
        return self._folder

    def _refuse_older_step(self) -> None:
        own, step = own_checkpoint(self._before), self._state.progress.step
        if own and step_of(own.path) != step:
            message = (
                f"the job would resume from its own newest checkpoint, {own.path}, and not from step {step}"
            )
            hint = "Give that checkpoint instead, or move it away."
            raise CfgxError("checkpoint-mismatch", message, Position(str(self._state.folder)), hint)
