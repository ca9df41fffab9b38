"""The memory that a job needs."""

from __future__ import annotations

from typing import Any, NamedTuple

from cfgx.api.reading import PathLike, Values, open_input, read_checked
from cfgx.base.files import Files
from cfgx.base.findings import Finding
from cfgx.job.hub_cache import cached_config
from cfgx.memory.estimating import Estimate, estimate
from cfgx.memory.hardware import Hardware, parse_hardware
from cfgx.memory.remedies import Remedy, remedies, spell
from cfgx.translator.reading import Reading
from cfgx.translator.starting_weights import weights_name

# Beside errors, these bear on the estimate. `check` shows the rest.
_SHOWN = ("gpu-memory", "host-memory", "gpu-lacks-precision", "model-conflict", "unused-set")


class MemoryReport(NamedTuple):
    """What a job needs in memory, against the hardware that was given."""

    reading: Reading
    hardware: Hardware
    estimate: Estimate
    remedies: list[Remedy]
    """Empty unless the job overflows and they make it fit."""
    findings: list[Finding]

    @property
    def fits(self) -> bool | None:
        """None where no hardware was given."""
        given = self.hardware.gpu is not None or self.hardware.host_memory is not None
        fits = self.estimate.fits(self.hardware) and self.estimate.building.fits(self.hardware)
        return fits if given else None

    def to_json(self) -> dict[str, Any]:
        gpu = self.hardware.gpu
        steps = [
            {"changes": step.changes, "settings": spell(self.reading, step.changes), "reason": step.reason}
            | {"gpu": step.estimate.gpu, "host": step.estimate.host}
            for step in self.remedies
        ]
        return {
            "dialect": self.reading.dialect,
            "path": self.reading.path,
            **self.estimate.to_json(),
            "hardware": {"gpu": gpu and gpu._asdict(), "host_memory": self.hardware.host_memory},
            "fits": self.fits,
            "remedies": steps,
            "findings": [finding.to_json() for finding in self.findings],
        }


def estimate_memory(
    path: PathLike,
    *,
    gpu: str | None = None,
    host_memory: str | int | None = None,
    parameters: str | float | None = None,
    model: PathLike | None = None,
    dialect: str | None = None,
    world_size: int | None = None,
    values: Values = None,
) -> MemoryReport:
    """Estimate the bytes that a job needs on each GPU and each node. Nothing in it is executed.

    Args:
        path: A launch script, a config, a train script, a folder that holds one job, or `-` for standard
            input.
        gpu: The GPU that the job must fit, such as `a100-80g`.
        host_memory: The memory of one node, such as `512GB`.
        parameters: The model's parameter count, such as `7B`, where its shape is not known.
        model: A Transformers `config.json`, or its folder, for a job that does not state its model.
        dialect: The job's dialect, with a release if you like, as in `deepspeed@0.14.4`. By default it is
            detected.
        world_size: The number of all ranks, in place of the launcher's own count.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.

    Returns:
        The `estimate`; and, given hardware, whether it `fits` and the `remedies` that would make it.

    Raises:
        CfgxError: The job cannot be read, its layout or its model's size is unknown, or the hardware is not
            known.

    Example:
        >>> import cfgx
        >>> cfgx.estimate_memory("examples/megatron", gpu="a100-80g").fits
        True
    """
    hardware = parse_hardware(gpu, host_memory, parameters)
    return estimate_opened(*open_input(path), hardware, dialect, world_size, values, model)


def estimate_opened(
    path: str,
    files: Files,
    hardware: Hardware,
    dialect: str | None = None,
    world_size: int | None = None,
    values: Values = None,
    model: PathLike | None = None,
) -> MemoryReport:
    reading = read_checked(path, files, dialect, world_size, values, model, hardware)
    if reading.job.model is None and (cached := cached_config(weights_name(reading), files)):
        reading = read_checked(path, files, dialect, world_size, values, cached, hardware)
    found, steps = estimate(reading, hardware), remedies(reading, hardware)
    findings = [each for each in reading.findings if each.severity == "error" or each.code in _SHOWN]
    return MemoryReport(
        reading, hardware, found, steps if steps and steps[-1].estimate.fits(hardware) else [], findings
    )
