"""The model's shape as a Hugging Face config, for targets whose own config has no place for it."""
