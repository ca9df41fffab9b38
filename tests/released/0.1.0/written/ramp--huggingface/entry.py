"""Runs the train script that is its first argument, with a Trainer that does what flags cannot say."""

import math
import os
import runpy
import sys

import transformers
from torch.optim.lr_scheduler import LambdaLR

LEARNING_RATE = 1e-3  # keep it equal to --learning_rate
WARMUP_END = 10
DECAY_END = 100
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return LEARNING_RATE * step / WARMUP_END
    if step > DECAY_END:
        return MIN_LR
    return max(MIN_LR, LEARNING_RATE * math.sqrt(WARMUP_END / step))


class Trainer(transformers.Trainer):
    def __init__(self, *args, **kwargs):
        """Every micro-batch counts the same, however many labels it holds."""
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = False

    def create_scheduler(self, num_training_steps, optimizer=None):
        if self.lr_scheduler is None:
            optimizer = optimizer or self.optimizer
            self.lr_scheduler = LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)
        return self.lr_scheduler


if __name__ == "__main__":
    transformers.Trainer = transformers.trainer.Trainer = Trainer
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")
