"""Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"""

import math
import os
import runpy
import sys

DECOUPLED_DECAY = False  # the decay is added to the gradient

LEARNING_RATE = 4e-4
FIRST_LR = 0.0
WARMUP_START = 1
WARMUP_END = 11
DECAY_START = 10
DECAY_END = 1200
MIN_LR = 4e-5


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
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 + math.cos(math.pi * progress)) / 2


def patch():
    from megatron.core.optimizer import OptimizerConfig
    from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
    from megatron.training import get_args

    # The scheduler's clock counts samples.
    OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(
        self.num_steps / get_args().global_batch_size
    )
    # No flag sets this field, so every config is made to answer alike.
    OptimizerConfig.decoupled_weight_decay = property(lambda self: DECOUPLED_DECAY, lambda *_: None)


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")
