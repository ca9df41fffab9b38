"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

from colossalai.legacy.amp import AMP_TYPE

BATCH_SIZE = 32  # for each of 4 data-parallel ranks; the global batch is 128
NUM_MICRO_BATCHES = 8  # of 4 each
TRAIN_ITERS = 100000  # optimizer steps: how often to call train_step
SEQ_LEN = 1024
RECOMPUTE = True  # activation checkpointing

parallel = dict(pipeline=2, tensor=dict(size=1, mode=None))
fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=2**12, growth_interval=1000, hysteresis=2)
clip_grad_norm = 1.0

LEARNING_RATE = 3e-4
BETA1 = 0.9
BETA2 = 0.95
EPS = 1e-8
WEIGHT_DECAY = 0.1


# Left for you to carry over:
#   model.type my_models.build_gpt: belongs to the model's code
#   model custom: no Transformers class is known to have this shape, so the model is yours to build
