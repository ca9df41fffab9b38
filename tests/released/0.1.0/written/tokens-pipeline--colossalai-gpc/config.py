"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

import math

from colossalai.legacy.amp import AMP_TYPE

BATCH_SIZE = 8  # for each of 4 data-parallel ranks; the global batch is 32
NUM_MICRO_BATCHES = 4  # of 2 each
TRAIN_ITERS = 100  # optimizer steps: how often to call train_step
SEQ_LEN = 64

parallel = dict(pipeline=2, tensor=dict(size=1, mode=None))
fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=1024, dynamic_grad_scale=False, verbose=False)
clip_grad_norm = 1.0

LEARNING_RATE = 1e-3
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.01

DECAY_START = 80
DECAY_END = 100
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < DECAY_START:
        return LEARNING_RATE
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - math.sqrt(progress))


# Training differs from the source here:
#   --calculate-per-token-loss: a pipeline counts micro-batches alike, which differs where they hold
#     unequal numbers of tokens
