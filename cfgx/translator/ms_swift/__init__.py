"""What the two commands of ms-swift share: `swift` builds a Trainer, and `megatron` a Megatron run."""
