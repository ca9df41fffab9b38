"""Rules for Megatron and Megatron-DeepSpeed."""
