"""Starting a job that was written for the Booster."""

from colossalai.shardformer.layer.loss import DistCrossEntropy

from ..starting.run import JobRun
from ..starting.run import draw_from_program as draw
from .jobs import BoosterModuleJob

__all__ = ["draw", "start"]


def start(run: JobRun) -> None:
    run.watch.follow_loss(DistCrossEntropy, "apply")
    run.train_with(BoosterModuleJob(run.native["module"], run.native, run.mini).module)
