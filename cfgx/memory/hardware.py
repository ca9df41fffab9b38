"""The machine that a job is meant for."""

from __future__ import annotations

from typing import NamedTuple


class Gpu(NamedTuple):
    name: str
    memory: int
    """Bytes."""
    bf16: bool = True
    fp8: bool = False


class Hardware(NamedTuple):
    gpu: Gpu | None = None
    host_memory: int | None = None
    """Bytes on each node."""
    parameters: int | None = None
    """The model's size, where the user gives it."""
