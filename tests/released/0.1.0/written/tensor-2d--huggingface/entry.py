"""Runs the train script that is its first argument, with a Trainer that does what flags cannot say."""

import os
import runpy
import sys

import transformers
from torch.optim.lr_scheduler import LambdaLR

NO_DECAY = []  # parts of the names of parameters that are not decayed

LEARNING_RATE = 2.5e-4  # keep it equal to --learning_rate
WARMUP_START = -1
WARMUP_END = 30
DECAY_END = 1200
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        share = (step - WARMUP_START) / (WARMUP_END - WARMUP_START)
        return LEARNING_RATE * share
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


class Trainer(transformers.Trainer):
    def __init__(self, *args, **kwargs):
        """Every micro-batch counts the same, however many labels it holds."""
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = False

    def get_decay_parameter_names(self, model):
        names = (name for name, _ in model.named_parameters())
        return [name for name in names if not any(part in name for part in NO_DECAY)]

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
