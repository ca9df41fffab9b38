"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 64
gradient_accumulation = 4
TRAIN_ITERS = 1200  # optimizer steps: how often to call train_step

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
clip_grad_norm = 1.0

LEARNING_RATE = 0.1
EPS = 1e-10
WEIGHT_DECAY = 0.0

DECAY_FACTOR = 0.5
DECAY_PERIOD = 100


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    return LEARNING_RATE * DECAY_FACTOR ** (step // DECAY_PERIOD)
