"""The Trainer's `checkpoint-N` folders, and those of `save_pretrained`."""
