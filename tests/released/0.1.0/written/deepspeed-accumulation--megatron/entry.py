"""Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"""

import math
import os
import runpy
import sys

LEARNING_RATE = 4e-4
FIRST_LR = 0.0
WARMUP_START = 1
WARMUP_END = 41
DECAY_END = 1201
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_START:
        return FIRST_LR
    if step < WARMUP_END:
        share = math.log(step - WARMUP_START + 1) / math.log(max(2, WARMUP_END - WARMUP_START))
        return LEARNING_RATE * share
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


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
