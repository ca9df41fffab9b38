"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 32
gradient_accumulation = 2
TRAIN_ITERS = 100  # optimizer steps: how often to call train_step
SEQ_LEN = 64

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
clip_grad_norm = 1e30  # no clipping: in fp32 the engine takes 0 as a limit

LEARNING_RATE = 1e-3
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01

START_LR = 1e-5
WARMUP_END = 5
DECAY_START = 80
DECAY_END = 100
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return START_LR + (LEARNING_RATE - START_LR) * step / WARMUP_END
    if step < DECAY_START:
        return LEARNING_RATE
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (2 * 0.5**progress - 1)
