"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

from colossalai.legacy.amp import AMP_TYPE

BATCH_SIZE = 16  # for each of 2 data-parallel ranks; the global batch is 32
NUM_MICRO_BATCHES = 8  # of 2 each
TRAIN_ITERS = 100  # optimizer steps: how often to call train_step
SEQ_LEN = 64

parallel = dict(pipeline=2, tensor=dict(size=2, mode="1d"))
fp16 = dict(
    mode=AMP_TYPE.NAIVE,
    initial_scale=2**32,
    min_scale=1,
    growth_interval=1000,
    hysteresis=2,
)
clip_grad_norm = 1.0

LEARNING_RATE = 1e-3
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.01

DECAY_END = 100
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step >= DECAY_END:
        return MIN_LR
    progress = step / DECAY_END
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


# Left for you to carry over:
#   --num-layers-per-virtual-pipeline-stage 1: the engine's interleaved schedule is faulty, so the
#     plain one runs, with more idle time
#   --use-distributed-optimizer: the engine's `zero` cannot clip or share weights across
#     model-parallel ranks, so each rank keeps its whole state on the GPU
