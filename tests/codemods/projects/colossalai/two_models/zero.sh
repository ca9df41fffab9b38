torchrun --nproc_per_node 2 train.py zero
