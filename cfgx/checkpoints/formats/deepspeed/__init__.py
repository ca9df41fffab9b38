"""DeepSpeed's checkpoints: those of `save_checkpoint`, and universal ones."""
