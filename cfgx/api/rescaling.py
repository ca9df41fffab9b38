"""rescale = choose a layout, edit the job's own files, read them back."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from cfgx.api.reading import PathLike, Values, open_input, read_checked, stream_name, with_findings
from cfgx.base import writing
from cfgx.base.files import to_text
from cfgx.base.findings import CfgxError, Finding
from cfgx.memory.hardware import Hardware, parse_hardware
from cfgx.rescaling.layouts import nearest
from cfgx.rescaling.rescale import rescale_job
from cfgx.translator.reading import Reading

if TYPE_CHECKING:
    from cfgx.api.checkpoint_converting import CheckpointConversion


@dataclass
class Rescaling:
    """A job before and after `rescale`, and the edit between them."""

    before: Reading
    after: Reading | None = None
    """The edited files, read back. None where the job cannot be rescaled, so that nothing changes."""
    rewritten: list[writing.Rewritten] = field(default_factory=list, repr=False)
    findings: list[Finding] = field(default_factory=list)
    launch: dict[str, Any] = field(default_factory=dict)
    """What to start the job with: `world`, `nodes`, `ranks_per_node`, and the `values` that change."""
    nearest: list[int] = field(default_factory=list)
    """World sizes that work, where this one does not."""
    written: bool = False
    checkpoint: CheckpointConversion | None = None
    """The run's state for the new layout. Like the files, it is only planned unless they are `written`."""

    @property
    def ok(self) -> bool:
        """The edited job is whole: it starts the new count and, given hardware, fits."""
        return self.after is not None and not any(finding.severity == "error" for finding in self.findings)

    @property
    def files(self) -> list[str]:
        return [file.path for file in self.rewritten]

    @property
    def patch(self) -> bytes:
        """For `git apply` in the working folder, or in the job's own if that lies outside it."""
        folder = os.path.commonpath([os.path.dirname(os.path.abspath(p)) for p in self.files] or [os.curdir])
        root = folder if os.path.relpath(folder or os.curdir).startswith(os.pardir) else os.curdir
        return b"".join(writing.diff(file, root) for file in self.rewritten)

    def to_json(self) -> dict[str, Any]:
        after = self.after.plan.to_json() if self.after else None
        return {
            "files": self.files,
            "written": self.written,
            "diff": to_text(self.patch),
            "dialect": self.before.dialect,
            "plan": after,
            "before": self.before.plan.to_json(),
            "after": after,
            "launch": self.launch or None,
            "nearest": self.nearest,
            "checkpoint": self.checkpoint.to_json() if self.checkpoint else None,
            "findings": [finding.to_json() for finding in self.findings],
        }


def rescale(
    path: PathLike,
    to_world_size: int,
    *,
    dialect: str | None = None,
    world_size: int | None = None,
    values: Values = None,
    model: PathLike | None = None,
    gpu: str | None = None,
    host_memory: str | None = None,
    parameters: str | None = None,
    checkpoint: PathLike | None = None,
    allow: Collection[str] = (),
    write: bool = False,
    progress: Callable[[str], None] = lambda message: None,
) -> Rescaling:
    """Edit a job for another number of ranks, keeping its global batch and its learning-rate schedule.

    Given `gpu` or `host_memory`, the job is also made to fit.

    Args:
        path: A launch script, a config, a train script, a folder that holds one job, or `-` for standard
            input.
        to_world_size: The new number of all ranks.
        dialect: The job's dialect, with a release if you like, as in `deepspeed@0.14.4`. By default it is
            detected.
        world_size: The number of ranks that it runs on now, where the job does not say.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.
        model: A Transformers `config.json`, or its folder, for a job that does not state its model.
        gpu: The GPU that the job must fit, such as `a100-80g`.
        host_memory: The memory of one node, such as `512GB`.
        parameters: The model's parameter count, such as `7B`, where its shape is not known.
        checkpoint: A checkpoint of the job, to convert for the new layout. The edited job continues its run.
        allow: Settings in which the job may differ from the run that saved the checkpoint.
        write: Change the files and convert the checkpoint, if the result is `ok`.
        progress: Is called with a line of text as each slow stage starts.

    Returns:
        The job `before` and `after`, and the edit as `patch`. Where no layout divides, `after` is None and
        `nearest` lists world sizes that work.

    Raises:
        CfgxError: The job cannot be read, its batch size or layout is unknown, the checkpoint is refused, or
            a file cannot be written.

    Example:
        >>> import cfgx
        >>> result = cfgx.rescale("examples/megatron", 16)
        >>> result.before.plan.batch.accumulation, result.after.plan.batch.accumulation, result.written
        (32, 64, False)
    """
    hardware = parse_hardware(gpu, host_memory, parameters)
    if write and stream_name(path):
        raise CfgxError(
            "usage",
            "--write cannot change standard input or a pipe",
            hint="Give the path of the file instead.",
        )
    before = read_checked(*open_input(path), dialect, world_size, values, model)
    return rescale_reading(before, to_world_size, hardware, checkpoint, allow, write, progress)


def rescale_reading(
    before: Reading,
    to_world_size: int,
    hardware: Hardware,
    checkpoint: PathLike | None = None,
    allow: Collection[str] = (),
    write: bool = False,
    progress: Callable[[str], None] = lambda message: None,
) -> Rescaling:
    outcome = rescale_job(before, to_world_size, hardware)
    resharding = None
    if checkpoint is not None and outcome.after is not None:
        from cfgx.api.rescaling_checkpoint import Resharding

        resharding = Resharding(checkpoint, before)
        outcome = resharding.plan(outcome, allow)
    result = Rescaling(
        before, findings=outcome.findings, checkpoint=resharding.planned if resharding else None
    )
    if outcome.after is None or outcome.shape is None:
        is_indivisible = any(finding.code == "no-layout" for finding in outcome.findings)
        result.nearest = nearest(before.plan, to_world_size) if is_indivisible else []
        return result
    result.after = with_findings(outcome.after, hardware)
    result.findings += _relevant(before, result.after)
    result.launch = outcome.shape._asdict() | {"values": outcome.given}
    result.rewritten = [
        writing.rewritten_in(before.job.files, name, text) for name, text in outcome.texts.items()
    ]
    if write and result.ok and (resharding is None or resharding.carry_out(result, progress)):
        writing.write(result.rewritten)
        result.written = True
    return result


def _weighed(finding: Finding) -> Finding:
    if finding.severity == "error":  # The original has any that is left, so the new layout is not at fault.
        return finding.as_warning("the original job has this problem too")
    is_too_large = finding.code in ("gpu-memory", "host-memory") and finding.severity == "warning"
    return replace(finding, severity="error") if is_too_large else finding


def _relevant(before: Reading, after: Reading) -> list[Finding]:
    """What is new, and what the rescaling rests on. `check` tells the rest."""
    old = {finding.code for finding in before.findings} - {"several-launches", "unused-set"}
    return [
        _weighed(finding)
        for finding in after.findings
        if finding.code not in old
        or finding.severity == "error"
        or (finding.code == "assumed" and any(key.startswith("batch.") for key in finding.about))
    ]
