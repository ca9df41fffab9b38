from colossalai.legacy.amp import AMP_TYPE

BATCH_SIZE = 4
NUM_EPOCHS = 2
LR = 0.2
fp16 = {"mode": AMP_TYPE.NAIVE, "initial_scale": 128}
gradient_accumulation = 2
clip_grad_norm = 0.5
