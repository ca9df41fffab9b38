"""Positions, unknown values, errors and file access, shared by every other floor."""
