"""DeepSpeed's JSON config, read and written. Megatron and Trainer jobs hold one too, so it is no dialect."""
