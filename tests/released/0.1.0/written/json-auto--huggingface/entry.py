"""Runs the train script that is its first argument, with a Trainer that does what flags cannot say."""

import math
import os
import runpy
import sys

import transformers
from torch.optim.lr_scheduler import LambdaLR

NO_DECAY = []  # parts of the names of parameters that are not decayed

LEARNING_RATE = 1e-3  # keep it equal to --learning_rate
FIRST_LR = 0.0
WARMUP_START = 1
# Required: it is warmup_num_steps + 1, and scheduler.params.warmup_num_steps is "auto", which only
# a caller such as the Hugging Face Trainer fills
WARMUP_END = float(os.environ["WARMUP_END"])
# Required: it is warmup_num_steps + 1, and scheduler.params.warmup_num_steps is "auto", which only
# a caller such as the Hugging Face Trainer fills
DECAY_START = float(os.environ["DECAY_START"])
# Required: it is total_num_steps + 1, and scheduler.params.total_num_steps is "auto", which only a
# caller such as the Hugging Face Trainer fills
DECAY_END = float(os.environ["DECAY_END"])
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_START:
        return FIRST_LR
    if step < WARMUP_END:
        share = math.log(step - WARMUP_START + 1) / math.log(max(2, WARMUP_END - WARMUP_START))
        return LEARNING_RATE * share
    if step < DECAY_START:
        return LEARNING_RATE
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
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
