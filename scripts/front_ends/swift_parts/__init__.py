"""What the extractors of ms-swift's two commands, `swift` and `megatron`, share."""
