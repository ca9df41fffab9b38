torchrun --nproc_per_node 2 train.py --plugin gemini --precision fp16
