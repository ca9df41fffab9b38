"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

import math

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 64
gradient_accumulation = 4
TRAIN_ITERS = 1200  # optimizer steps: how often to call train_step
SEQ_LEN = 2048

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
clip_grad_norm = 1.0

LEARNING_RATE = 3e-4
BETA1 = 0.9
BETA2 = 0.95
EPS = 1e-8
WEIGHT_DECAY = 0.1

WARMUP_END = 50
DECAY_END = 1200
MIN_LR = 3e-5


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return LEARNING_RATE * step / WARMUP_END
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 + math.cos(math.pi * progress)) / 2


# Left for you to carry over:
#   --tokenizer-type NullTokenizer
#   --mock-data
