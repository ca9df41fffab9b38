"""Megatron's checkpoints: `torch_dist`, read and written, and `torch`, read."""
