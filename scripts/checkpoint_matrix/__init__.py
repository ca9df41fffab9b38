"""Runs that are stopped in one framework and continued in another. See `__main__`."""
