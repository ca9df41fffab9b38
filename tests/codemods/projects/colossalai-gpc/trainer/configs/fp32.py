BY_EPOCH = False
BOARD = False
clip_grad_norm = 0.5
