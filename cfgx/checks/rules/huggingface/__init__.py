"""Rules for the Hugging Face Trainer and Accelerate."""
