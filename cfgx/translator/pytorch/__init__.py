"""What the dialects whose jobs are PyTorch code share: optimizers, schedulers and the setup module."""
