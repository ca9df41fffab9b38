BY_EPOCH = True
BOARD = True
gradient_accumulation = 2
clip_grad_norm = 1e9  # without a limit, the engine clips to 0
