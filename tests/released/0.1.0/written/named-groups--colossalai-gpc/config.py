"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

import math

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 64
gradient_accumulation = 4
TRAIN_ITERS = 1200  # optimizer steps: how often to call train_step

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
clip_grad_norm = 1.0

LEARNING_RATE = 2e-4
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.1

WARMUP_START = -1
WARMUP_END = 59
DECAY_START = 60
DECAY_END = 1200
MIN_LR = 2e-5
DECAY_GAIN = 1.00000189858743


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        share = (step - WARMUP_START) / (WARMUP_END - WARMUP_START)
        return LEARNING_RATE * share
    if step < DECAY_START:
        return LEARNING_RATE
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * DECAY_GAIN * (1 + math.cos(math.pi * progress)) / 2
