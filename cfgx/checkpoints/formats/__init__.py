"""A folder for each framework's checkpoints, with a `reader` and a `writer`."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from ..pieces import Planned
from ..state import JobFacts, RunState

# In the order in which they are tried. A Trainer's checkpoint may hold one of DeepSpeed's.
FORMATS = ("megatron", "huggingface", "deepspeed", "colossalai")


class Reader(Protocol):
    def locate(self, folder: Path) -> Path | None:
        """The step's folder, from a save root, an OUTPUT_DIR or itself. None for another format."""

    def read(self, folder: Path, job: JobFacts) -> RunState:
        """`folder` is what `locate` gave."""


class Writer(Protocol):
    def plan(self, state: RunState, job: JobFacts) -> Planned:
        """`state` has been fitted to the job."""


def reader(name: str) -> Reader:
    return cast(Reader, import_module(f"{__name__}.{name}.reader"))


def writer(name: str) -> Writer:
    return cast(Writer, import_module(f"{__name__}.{name}.writer"))
