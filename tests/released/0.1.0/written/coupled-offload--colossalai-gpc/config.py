"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

import math

from colossalai.legacy.zero.shard_utils import TensorShardStrategy

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 64
gradient_accumulation = 4
TRAIN_ITERS = 1200  # optimizer steps: how often to call train_step

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
SHARD_PARAMETERS = False  # True is ZeRO stage 3, False stage 2
zero = dict(
    model_config=dict(shard_strategy=TensorShardStrategy(), tensor_placement_policy="cpu"),
    optimizer_config=dict(initial_scale=2**16, min_scale=1, growth_interval=1000, hysteresis=2),
)
clip_grad_norm = 0.5

LEARNING_RATE = 4e-4
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.05

FIRST_LR = 0.0
WARMUP_START = 1
WARMUP_END = 41
DECAY_END = 1201
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_START:
        return FIRST_LR
    if step < WARMUP_END:
        share = math.log(step - WARMUP_START + 1) / math.log(max(2, WARMUP_END - WARMUP_START))
        return LEARNING_RATE * share
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


# Left for you to carry over:
#   zero_optimization.offload_param.device none: deepspeed 0.20.3; "cpu" puts both weights and
#     optimizer state in host memory, and nothing on NVMe
