"""checkpoint convert = open, fit to the job, write, read back. `convert` and `rescale` do it on their way."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cfgx.api.allowing import judged
from cfgx.api.reading import PathLike, open_input
from cfgx.api.same_run import checkpoint_row, run_rows
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checkpoints.converting import ConversionPlan, plan_conversion
from cfgx.checkpoints.messages import Request
from cfgx.checkpoints.opening import locate_checkpoint, open_checkpoint
from cfgx.checkpoints.ranks import own_rank
from cfgx.checkpoints.state import JobFacts, Omission
from cfgx.checks.resuming.record import record_of
from cfgx.runtime.checkpoints import run_conversion
from cfgx.translator.continuing import demand_checkpoints, job_facts
from cfgx.translator.dialects import parse_dialect
from cfgx.translator.ledger import Row
from cfgx.translator.read import read_job


@dataclass
class CheckpointConversion:
    """A converted checkpoint, and what it could not take over from its source."""

    source: str
    """The folder of the step that was read."""
    source_format: str
    output: str
    step: int | None
    samples: int | None
    size: int
    """Of the output, in bytes."""
    ledger: list[Row] = field(default_factory=list)
    """A row for each thing that the source did not save, or that cannot move, and for each
    setting in which a job departs from the run."""
    written: bool = False
    format: str | None = None
    """As the output was read back. None until it is written."""
    compared: dict[str, int] = field(default_factory=dict)
    """For each kind of state, such as `exp_avg`, the tensors that were read back and equal the source's."""
    masters_checked: int = 0
    """The source's fp32 masters that were held to the weights which it saved beside them."""
    resumed: int = 0
    """The bytes that an earlier start had written."""
    seconds: dict[str, float] = field(default_factory=dict)
    """Those of the `write`, and of the `check`."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """No job departs from the run in a way that was not allowed."""
        return not any(finding.severity == "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        rows = {"ledger": [row.to_json() for row in self.ledger]}
        return vars(self) | rows | {"findings": [finding.to_json() for finding in self.findings]}


def convert_checkpoint(
    path: PathLike,
    target: str,
    output: PathLike,
    *,
    job: PathLike | Sequence[PathLike] = (),
    weights_only: bool = False,
    allow: Collection[str] = (),
    force: bool = False,
    progress: Callable[[str], None] = lambda message: None,
) -> CheckpointConversion:
    """Write a run's state for another framework or layout, and compare every tensor with the source.

    The frameworks' environment does the work, and is installed if it is missing. Called again after an
    interruption, it goes on where it stopped. Under torchrun or srun, all ranks call it and share the work.

    Args:
        path: A checkpoint, or a folder of several, which stands for its newest.
        target: `megatron`, `deepspeed`, `colossalai` or `huggingface`.
        output: The folder to write. It appears whole or not at all.
        job: The job that saved the checkpoint, or the one that will load it, or both in that order.
        weights_only: Leave out the optimizer and the progress.
        allow: Settings in which a job may differ from the run that saved the checkpoint.
        force: Replace an earlier conversion's output.
        progress: Is called with a line of text as each slow stage starts.

    Returns:
        The `step` and the `samples` that the output holds, the tensors that were `compared`, and a `ledger`
        row for what did not move. It is written even where a job departs from the run; `ok` is then False.

    Raises:
        CfgxError: The checkpoint is not whole, has an unsupported layout or is not the job's, the output
            exists, or the disk is too small. Nothing was written.

    Example:
        >>> import cfgx
        >>> moved = cfgx.convert_checkpoint("checkpoints", "deepspeed", "moved")  # of examples/laptop
        >>> moved.step, moved.format
        (20, 'deepspeed universal')
    """
    name = parse_dialect(target)[0].name
    demand_checkpoints(name)
    source = checkpoint_path(path)
    paths = [job] if isinstance(job, str | os.PathLike) else list(job)
    readings = [read_job(*open_input(each)) for each in paths]
    jobs = _assigned(list(map(job_facts, readings)), source, name)
    state = open_checkpoint(Path(source), jobs[0])
    record = record_of(state)
    request = Request(source, name, checkpoint_path(output), *jobs, weights_only, force, record)
    plan_conversion(request)  # it refuses at once, where the frameworks might first be installed
    rows = {
        row.setting: row for each in readings if not weights_only for row in run_rows(state, record, each)
    }
    moved = carry_out(request, progress)
    moved.ledger += rows.values()
    moved.findings += judged(list(rows.values()), allow)
    return moved


def checkpoint_path(path: PathLike) -> str:
    if not os.fspath(path):  # as from a variable that is not set
        raise CfgxError("usage", "the path of a checkpoint is empty", hint="Give the checkpoint's folder.")
    return os.fspath(path)


def _assigned(jobs: list[JobFacts], source: str, target: str) -> tuple[JobFacts, JobFacts]:
    """The job that saved and the job that loads. One alone gives the other side only its model."""
    saved_by = locate_checkpoint(Path(source))[0]
    if len(jobs) > 2 or (len(jobs) == 2 and jobs[1].dialect != target):
        hint = f"First give the job that saved the checkpoint, and then the {target} job that will load it."
        raise CfgxError("usage", "--job does not name the two jobs of this conversion", hint=hint)
    if len(jobs) == 2:
        return jobs[0], jobs[1]
    only = jobs[0] if jobs else JobFacts()
    model = JobFacts(config=only.config)
    return only if only.dialect == saved_by else model, only if only.dialect == target else model


def summary_of(planned: ConversionPlan, request: Request) -> CheckpointConversion:
    state, size = planned.state, planned.bytes
    counts = state.progress.step, state.progress.samples
    source, rows = str(state.folder), _rows(planned.omissions)
    return CheckpointConversion(
        source, state.format, request.output, *counts, size, rows, findings=_warnings(source, rows)
    )


def carry_out(request: Request, progress: Callable[[str], None]) -> CheckpointConversion:
    if is_first_rank():
        progress(f"converting {request.source} to {request.output}")
    done = run_conversion(request, progress)
    return CheckpointConversion(
        done.source,
        done.source_format,
        done.output,
        done.progress.step,
        done.progress.samples,
        done.bytes,
        _rows(done.omissions),
        written=True,
        format=done.format,
        compared=done.compared,
        masters_checked=done.masters_checked,
        resumed=done.resumed_bytes,
        seconds={"write": done.write_seconds, "check": done.check_seconds},
        findings=_warnings(done.source, _rows(done.omissions)),
    )


def is_first_rank() -> bool:
    """Under torchrun or srun the others only help with the checkpoint."""
    return own_rank().rank == 0


def _rows(omissions: Iterable[Omission]) -> list[Row]:
    return [
        checkpoint_row(what, "changed" if changes else "equivalent", why) for what, why, changes in omissions
    ]


def _warnings(source: str, rows: Iterable[Row]) -> list[Finding]:
    return [
        Finding("state-not-moved", "warning", f"{row.setting}: {row.note}", Position(source))
        for row in rows
        if row.fate == "changed"
    ]
