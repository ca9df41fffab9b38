"""Starting a job that was written for DeepSpeed."""

from ..starting.run import JobRun
from ..starting.run import draw_from_program as draw
from . import stages
from .jobs import DeepSpeedModuleJob

__all__ = ["draw", "start"]


def start(run: JobRun) -> None:
    job = DeepSpeedModuleJob(run.native["module"], run.native.get("world_size"))
    stages.shrink(job, run)
    job.shrink_module(run.mini)
    run.train_with(job.module)
