parallel = {"pipeline": 2}
NUM_MICRO_BATCHES = 2
