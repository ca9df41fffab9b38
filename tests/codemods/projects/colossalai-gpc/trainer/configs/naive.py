from colossalai.legacy.amp import AMP_TYPE

BY_EPOCH = False
BOARD = False
# The first steps overflow, and the scale grows again within the run.
fp16 = {"mode": AMP_TYPE.NAIVE, "initial_scale": 2**19, "hysteresis": 1, "growth_interval": 2}
gradient_accumulation = 2
clip_grad_norm = 5.0
