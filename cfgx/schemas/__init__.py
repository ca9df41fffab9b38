"""The Plan, and the keys of each framework."""
