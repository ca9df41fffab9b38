"""A small job that the reference reads or converts, to learn from the translator what a key stands for."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.files import Files

if TYPE_CHECKING:
    from cfgx.translator.reading import Reading

WORLD = 8
# The run on which schedulers are compared. It is short so that a difference of one step shows.
PEAK_RATE, WARMUP_STEPS, TOTAL_STEPS = 1e-3, 8, 24


class ProbeJob(NamedTuple):
    """A job as text, in memory."""

    dialect: str
    """With a release, where one matters."""
    files: dict[str, str]
    """The first is the one that is read."""

    def read(self) -> Reading:
        from cfgx.translator.read import read_job

        files = Files(self.files, disk=False)
        return read_job(next(iter(self.files)), files, dialect=self.dialect, world_size=WORLD)
