"""What the Trainer and Accelerate call the parts of a checkpoint."""

STATE, ARGUMENTS = "trainer_state.json", "training_args.bin"
WEIGHTS, OPTIMIZER = "model.safetensors", "optimizer.pt"
SCHEDULER, SCALER = "scheduler.pt", "scaler.pt"
FSDP_WEIGHTS, FSDP_OPTIMIZER = "pytorch_model_fsdp.bin", "optimizer.bin"
SHARDED_WEIGHTS, SHARDED_OPTIMIZER = "pytorch_model_fsdp_0", "optimizer_0"
UNFINISHED = "unfinished"
"""A written job's mark on a save that is under way."""
