"""What starting a written job is for both of ColossalAI's engines."""

from typing import Any

from colossalai.amp.naive_amp.grad_scaler import ConstantGradScaler, DynamicGradScaler
from colossalai.shardformer.layer.loss import DistCrossEntropy

from ..starting.run import JobRun
from .optimizers import lower_loss_scale


def train_with(run: JobRun, setup: Any) -> None:
    for kind in (ConstantGradScaler, DynamicGradScaler):
        run.after_creating(kind, lambda scaler: lower_loss_scale(scaler, run.mini.loss_scale))
    run.watch.follow_loss(DistCrossEntropy, "apply")
    run.train_with(setup)
