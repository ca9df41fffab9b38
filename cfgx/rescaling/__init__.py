"""The same training on another number of ranks."""
