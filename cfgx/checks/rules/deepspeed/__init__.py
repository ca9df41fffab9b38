"""Rules for DeepSpeed."""
