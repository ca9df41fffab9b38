"""Runs the real frameworks: their environments, a worker process for each, and the drivers in it."""
