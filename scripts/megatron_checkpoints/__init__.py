"""Holds the reader and the writer of Megatron's checkpoints to the real Megatron, on CPU ranks."""
