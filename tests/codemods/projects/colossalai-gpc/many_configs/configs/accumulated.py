BATCH_SIZE = 4
NUM_EPOCHS = 2
LR = 0.2
gradient_accumulation = 3
clip_grad_norm = 1e9  # without a limit, the engine clips to 0
