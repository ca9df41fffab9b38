"""GPT-2 medium in two pipeline stages. Give the rank count with --world-size."""

from colossalai.legacy.amp import AMP_TYPE
from my_models import build_gpt
from torch.optim import AdamW

BATCH_SIZE = 32  # for each data-parallel rank
NUM_MICRO_BATCHES = 8
TRAIN_ITERS = 100_000
SEQ_LEN = 1024

parallel = dict(pipeline=2, tensor=dict(size=1, mode=None))
fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=2**12)
clip_grad_norm = 1.0

optimizer = dict(type=AdamW, lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1)
model = dict(type=build_gpt, depth=24, hidden_size=1024, num_heads=16, checkpoint=True)
