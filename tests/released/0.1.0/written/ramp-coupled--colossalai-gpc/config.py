"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

import math

from colossalai.legacy.amp import AMP_TYPE

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 32
gradient_accumulation = 2
BATCH_RAMP = [(0, 16), (20, 32)]  # (first optimizer step, global batch)
TRAIN_ITERS = 110  # optimizer steps: how often to call train_step
SEQ_LEN = 64

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=2**16)
clip_grad_norm = 1.0

LEARNING_RATE = 1e-3
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.01

WARMUP_END = 10
DECAY_END = 100
MIN_LR = 0.0


def global_batch(step):
    """The samples in the optimizer step that follows `step` finished ones."""
    return next(size for first, size in reversed(BATCH_RAMP) if step >= first)


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return LEARNING_RATE * math.log(step + 1) / math.log(max(2, WARMUP_END))
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


def full_batches(step):
    """The samples that `step` optimizer steps consume, counted in batches of the final size."""
    ends = [first for first, _ in BATCH_RAMP[1:]] + [step]
    spans = zip(BATCH_RAMP, ends)
    return sum(size * max(0, min(step, end) - first) for (first, size), end in spans) / BATCH_RAMP[-1][1]


# Training differs from the source here:
#   --bf16: fp16 with a loss scale runs instead: a gpc.config has no bf16 mode; the target
#     `colossalai` writes Booster code, which can keep bf16
