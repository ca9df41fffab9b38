"""Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"""

import math
import os
import runpy
import sys

LEARNING_RATE = 1e-3
STEPS_PER_EPOCH = 2
FIRST_LR = 0.0
WARMUP_START = 5
WARMUP_END = 20
DECAY_END = 100
MIN_LR = 0.0
LOWEST_LR = 1e-5
DECAY_GAIN = 0.9


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    step //= STEPS_PER_EPOCH
    if step < WARMUP_START:
        return FIRST_LR
    if step < WARMUP_END:
        share = (1 - math.cos(math.pi * (step - WARMUP_START) / (WARMUP_END - WARMUP_START))) / 2
        return LEARNING_RATE * share
    if step >= DECAY_END:
        return max(LOWEST_LR, MIN_LR)
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return max(LOWEST_LR, MIN_LR + (LEARNING_RATE - MIN_LR) * DECAY_GAIN * (1 + math.cos(math.pi * progress)) / 2)


def patch():
    from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
    from megatron.training import get_args

    # The scheduler's clock counts samples.
    OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(
        self.num_steps / get_args().global_batch_size
    )


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")
