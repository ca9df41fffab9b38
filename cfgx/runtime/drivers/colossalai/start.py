"""Starting a job that was written for the Booster."""

from ..colossalai_shared.start import train_with
from ..starting.run import JobRun
from ..starting.run import draw_from_program as draw
from .jobs import BoosterModuleJob

__all__ = ["draw", "start"]


def start(run: JobRun) -> None:
    train_with(run, BoosterModuleJob(run.native["module"], run.native, run.mini).module)
