"""checkpoint show = open it, and say what is there. No tensor is read."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cfgx.api.checkpoint_converting import checkpoint_path
from cfgx.api.reading import PathLike, open_input
from cfgx.base.findings import CfgxError, Finding
from cfgx.checkpoints.errors import NOT_WHOLE
from cfgx.checkpoints.identity import with_roles
from cfgx.checkpoints.opening import locate_checkpoint, open_checkpoint
from cfgx.checkpoints.spans import nbytes
from cfgx.checkpoints.state import RunState
from cfgx.translator.continuing import job_facts
from cfgx.translator.read import read_job


@dataclass
class Checkpoint:
    """What a checkpoint holds. None is what it does not say, or what could not be read."""

    path: str
    """The folder of its step."""
    format: str | None = None
    whole: bool = True
    """Whether each of its files is there, at its full length."""
    layout: dict[str, int | None] = field(default_factory=dict)
    """The `data`, `tensor`, `pipeline` and `expert` sizes that saved it, and the `zero_stage`."""
    step: int | None = None
    optimizer_step: int | None = None
    """The updates that Adam has counted, which lack the steps that overflowed."""
    samples: int | None = None
    loss_scale: float | None = None
    model: dict[str, Any] = field(default_factory=dict)
    """Its `model_type`, its Transformers `config`, and how many `parameters` and `tensors` it has."""
    optimizer: str | None = None
    state: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each kind that is there, such as `master` or `exp_avg`: its `tensors`, `dtypes` and `bytes`."""
    missing: dict[str, str] = field(default_factory=dict)
    """What it lacks for an exact resume, and why."""
    findings: list[Finding] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"findings": [finding.to_json() for finding in self.findings]}


def show_checkpoint(path: PathLike, *, job: PathLike | None = None) -> Checkpoint:
    """Say what a checkpoint holds, and whether it is whole. It needs no framework, and runs no pickle's code.

    Args:
        path: A checkpoint, or a folder of several, which stands for its newest.
        job: The job that saved it, for a checkpoint that does not name its tensors.

    Returns:
        Its `format`, `layout`, `step`, `samples`, `model` and `state`. Where it is not `whole`, the
        `findings` name the file.

    Raises:
        CfgxError: The folder holds no checkpoint, or one with an unsupported layout.

    Example:
        >>> import cfgx
        >>> saved = cfgx.show_checkpoint("checkpoints")  # of examples/laptop
        >>> saved.model["model_type"], saved.step, saved.whole
        ('llama', 20, True)
    """
    folder = Path(checkpoint_path(path))
    facts = None if job is None else job_facts(read_job(*open_input(job)))
    name, step = None, folder
    try:
        name, step = locate_checkpoint(folder)
        return _described(with_roles(open_checkpoint(folder, facts))[0])
    except CfgxError as error:
        if error.finding.code != NOT_WHOLE:
            raise
        return Checkpoint(str(step), name, whole=False, findings=error.findings)


def _described(state: RunState) -> Checkpoint:
    progress, config, refusal = state.progress, state.config, state.refusal
    model = {
        "model_type": config.get("model_type") if config else None,
        "parameters": sum(math.prod(slots["weight"].shape) for slots in state.parameters.values()),
        "tensors": len(state.parameters),
        "config": dict(config) if config else None,
    }
    return Checkpoint(
        str(state.folder),
        state.format,
        layout=state.layout._asdict(),
        step=progress.step,
        optimizer_step=progress.optimizer_step,
        samples=progress.samples,
        loss_scale=progress.loss_scale.scale if progress.loss_scale else None,
        model=model,
        optimizer=state.settings.get("optimizer.name") or state.optimizer,
        state=_kinds(state),
        missing={omission.what: omission.why for omission in state.omissions},
        findings=[refusal.finding.as_warning("only its weights are read")]
        if isinstance(refusal, CfgxError)
        else [],
    )


def _kinds(state: RunState) -> dict[str, dict[str, Any]]:
    tensors = [(str(slot), tensor) for slots in state.parameters.values() for slot, tensor in slots.items()]
    tensors += [("buffer", tensor) for tensor in state.buffers.values()]
    return {
        kind: {
            "tensors": count,
            "dtypes": sorted({tensor.dtype for slot, tensor in tensors if slot == kind}),
            "bytes": sum(nbytes(tensor) for slot, tensor in tensors if slot == kind),
        }
        for kind, count in Counter(slot for slot, _ in tensors).items()
    }
