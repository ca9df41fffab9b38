"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

import math
import os

from colossalai.legacy.zero.shard_utils import TensorShardStrategy

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 64
gradient_accumulation = 4

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
SHARD_PARAMETERS = False  # True is ZeRO stage 3, False stage 2
zero = dict(
    model_config=dict(
        shard_strategy=TensorShardStrategy(),
        tensor_placement_policy="cpu",
        bf16=True,
    ),
    optimizer_config=dict(),
)
clip_grad_norm = 0.5

LEARNING_RATE = 1e-3
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
# Required: optimizer.params.weight_decay is "auto", which only a caller such as the Hugging Face
# Trainer fills
WEIGHT_DECAY = float(os.environ["WEIGHT_DECAY"])

FIRST_LR = 0.0
WARMUP_START = 1
# Required: it is warmup_num_steps + 1, and scheduler.params.warmup_num_steps is "auto", which only
# a caller such as the Hugging Face Trainer fills
WARMUP_END = float(os.environ["WARMUP_END"])
# Required: it is warmup_num_steps + 1, and scheduler.params.warmup_num_steps is "auto", which only
# a caller such as the Hugging Face Trainer fills
DECAY_START = float(os.environ["DECAY_START"])
# Required: it is total_num_steps + 1, and scheduler.params.total_num_steps is "auto", which only a
# caller such as the Hugging Face Trainer fills
DECAY_END = float(os.environ["DECAY_END"])
MIN_LR = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_START:
        return FIRST_LR
    if step < WARMUP_END:
        share = math.log(step - WARMUP_START + 1) / math.log(max(2, WARMUP_END - WARMUP_START))
        return LEARNING_RATE * share
    if step < DECAY_START:
        return LEARNING_RATE
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


# Left for you to carry over:
#   zero_optimization.offload_param.device none: deepspeed 0.20.3; "cpu" puts both weights and
#     optimizer state in host memory, and nothing on NVMe
