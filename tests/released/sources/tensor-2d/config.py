from colossalai.legacy.amp import AMP_TYPE
from colossalai.legacy.zero.shard_utils import TensorShardStrategy

BATCH_SIZE = 4
TRAIN_ITERS = 1200
LEARNING_RATE = 2.5e-4
WEIGHT_DECAY = 0.02

fp16 = dict(mode=AMP_TYPE.NAIVE)
clip_grad_norm = 1.0
parallel = dict(tensor=dict(size=8, mode="2.5d", depth=2))
