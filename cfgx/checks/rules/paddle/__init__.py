"""Rules for Paddle."""
