"""Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"""

import os
import runpy
import sys

LEARNING_RATE = 2e-4
WARMUP_START = -1
WARMUP_END = 59
DECAY_START = 60
DECAY_END = 1200
MIN_LR = 1e-5
DECAY_POWER = 2.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        share = (step - WARMUP_START) / (WARMUP_END - WARMUP_START)
        return LEARNING_RATE * share
    if step < DECAY_START:
        return LEARNING_RATE
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * max(0, 1 - progress) ** DECAY_POWER


def patch():
    from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
    from megatron.training import get_args
    from megatron.training import training

    # The scheduler's clock counts samples.
    OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(
        self.num_steps / get_args().global_batch_size
    )
    # Biases and norms are decayed too.
    training.get_standard_config_overrides = lambda config: {}


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")
