"""Starting a job that was written for ColossalAI's legacy engine."""

from ..colossalai_shared.start import train_with
from ..starting.run import JobRun
from ..starting.run import draw_from_program as draw
from .jobs import EngineModuleJob

__all__ = ["draw", "start"]


def start(run: JobRun) -> None:
    job = EngineModuleJob(run.native["module"], run.native, run.mini)
    job.keep_directions_apart()
    vars(run.load("config")).update(job.config)
    train_with(run, job.module)
