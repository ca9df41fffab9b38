"""Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"""

import math
import os
import runpy
import sys

LEARNING_RATE = 1e-3
FINAL_BATCH = 32
WARMUP_END = 10
DECAY_END = 100
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return LEARNING_RATE * math.log(step + 1) / math.log(max(2, WARMUP_END))
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


def patch():
    from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler

    # The scheduler's clock counts samples; the curve counts batches of the final size.
    OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(self.num_steps / FINAL_BATCH)


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")
