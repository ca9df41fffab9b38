BATCH_SIZE = 4
NUM_EPOCHS = 2
LR = 0.2
clip_grad_norm = 0.5
