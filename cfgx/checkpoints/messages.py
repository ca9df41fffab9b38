"""What goes to the process that converts a checkpoint, and what comes back. Both are JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

from .notes import progress_from_json, progress_to_json
from .state import JobFacts, JobRecord, Omission, Progress


@dataclass(frozen=True)
class Request:
    source: str
    target: str
    """One of `FORMATS`."""
    output: str
    source_job: JobFacts = field(default_factory=JobFacts)
    target_job: JobFacts = field(default_factory=JobFacts)
    weights_only: bool = False
    replace: bool = False
    """Whether the output of another conversion may be replaced, once this one is proven."""
    record: JobRecord | None = None
    """What the output is to say of the run's job, in place of the source's own record."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Request:
        jobs = {key: JobFacts(**data.get(key) or {}) for key in ("source_job", "target_job")}
        return cls(**{**data, **jobs})


class Conversion(NamedTuple):
    """A conversion that is finished and has been read back."""

    source_format: str
    format: str
    source: str
    """The step's folder that was read."""
    output: str
    progress: Progress
    omissions: list[Omission]
    parameters: int
    """How many tensors the model has."""
    compared: dict[str, int]
    """For each slot, and for `buffer`, how many tensors were read back and found equal to the source's."""
    masters_checked: int
    """How many of the source's masters were held to the weights that it saved beside them."""
    bytes: int
    resumed_bytes: int
    """Those that an earlier start had written."""
    write_seconds: float
    check_seconds: float

    def to_json(self) -> dict[str, Any]:
        omissions = [omission._asdict() for omission in self.omissions]
        return self._asdict() | {"progress": progress_to_json(self.progress), "omissions": omissions}


def result_from_json(data: Mapping[str, Any]) -> Conversion:
    """Raises the error that stopped the conversion, if one did."""
    if "findings" in data:
        raise error_from_json(data)
    omissions = [Omission(**omission) for omission in data["omissions"]]
    return Conversion(**{**data, "progress": progress_from_json(data["progress"]), "omissions": omissions})


def error_from_json(data: Mapping[str, Any]) -> CfgxError:
    first = data["findings"][0]
    position = Position(first["path"]) if first["path"] else None
    return CfgxError(first["code"], first["message"], position, first["hint"] or "", needs=data["needs"])
