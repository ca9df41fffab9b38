"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

from colossalai.legacy.amp import AMP_TYPE

BATCH_SIZE = 4  # for each of 1 data-parallel ranks; the global batch is 4
TRAIN_ITERS = 1200  # optimizer steps: how often to call train_step

parallel = dict(pipeline=1, tensor=dict(size=8, mode="2.5d", depth=2))
fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=2**16, growth_interval=1000, hysteresis=2)
clip_grad_norm = 1.0

LEARNING_RATE = 2.5e-4
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.02

WARMUP_START = -1
WARMUP_END = 30
DECAY_END = 1200
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        share = (step - WARMUP_START) / (WARMUP_END - WARMUP_START)
        return LEARNING_RATE * share
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)
