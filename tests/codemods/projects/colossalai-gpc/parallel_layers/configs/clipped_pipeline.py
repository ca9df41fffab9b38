parallel = {"pipeline": 2}
NUM_MICRO_BATCHES = 2
clip_grad_norm = 0.01
