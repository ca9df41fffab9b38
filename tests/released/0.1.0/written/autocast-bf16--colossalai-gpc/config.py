"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

import os

from colossalai.legacy.amp import AMP_TYPE

BATCH_SIZE = 2  # for each of 8 data-parallel ranks; the global batch is 64
gradient_accumulation = 4
NUM_EPOCHS = 3

parallel = dict(pipeline=1, tensor=dict(size=1, mode=None))
fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=2**16)
CLIP_NORM = float(os.environ["CLIP_NORM"])  # Required: nothing sets $CLIP
clip_grad_norm = CLIP_NORM  # 0 is off

LEARNING_RATE = 2e-5
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.0


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    return LEARNING_RATE


# Training differs from the source here:
#   --bf16: fp16 with a loss scale runs instead: a gpc.config has no bf16 mode; the target
#     `colossalai` writes Booster code, which can keep bf16
#
# Left for you to carry over:
#   --do_train
#   --output_dir out
#   --model_name_or_path base
#   --dataset_name text
