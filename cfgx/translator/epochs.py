"""The optimizer steps of a job that counts epochs, from the number of samples that the user gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position, Unknown
from cfgx.schemas.plan import Origin
from cfgx.schemas.plan_keys import DATASET_SIZE_INPUT
from cfgx.translator.reading import Reading


def read_with_dataset_size(read: Callable[[Mapping[str, str]], Reading], given: Mapping[str, str]) -> Reading:
    """The job is read twice: the steps follow from its batch, and its schedule from the steps."""
    others = dict(given)
    samples = others.pop(DATASET_SIZE_INPUT)
    if not samples.isdecimal() or not 0 < int(samples) < 2**62:
        hint = "Give the number of training samples in one epoch."
        raise CfgxError("invalid-option", f"{DATASET_SIZE_INPUT} cannot be {samples}", hint=hint)
    job = read(others)
    epochs, position = job.plan.run.epochs, Position(job.path)
    if epochs is None or job.plan.run.steps is not None:
        message = f"{DATASET_SIZE_INPUT} has no effect: the length of this job is not a number of epochs"
        unused = Finding("unused-set", "warning", message, position, "Leave it out.", (DATASET_SIZE_INPUT,))
        return replace(job, findings=[*job.findings, unused])
    each = _steps_in_epoch(job, int(samples))
    if isinstance(each, Unknown):
        message = f"cannot determine the steps from {DATASET_SIZE_INPUT}: {each.reason}"
        unknown = Finding("unused-set", "warning", message, position, "Give --set run.steps=N.")
        return replace(job, findings=[*job.findings, unknown])
    job = read(others | {"run.steps": str(math.ceil(round(epochs * each, 6)))})
    job.origins["run.steps"] = Origin(
        "given", DATASET_SIZE_INPUT, detail=f"{epochs:g} epochs of {round(each, 2)} steps"
    )
    return job


def _steps_in_epoch(job: Reading, samples: int) -> float | Unknown:
    batch = job.plan.batch
    if batch.global_ is None or batch.ramp:
        return Unknown("the global batch is not known, or changes during the run")
    if job.plan.objective.kind == "reinforcement":
        return Unknown("reinforcement learning uses each prompt several times")
    counted = job.dialect_job.steps_in_epoch(job, samples)
    if counted is not None:
        return counted
    whole, left = divmod(samples, batch.global_)
    if left:
        return Unknown(
            f"an epoch has {whole} or {whole + 1} steps, depending on what the loop does with the last "
            f"{left} samples"
        )
    return whole
