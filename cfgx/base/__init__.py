"""Positions, unknown values, errors, file access and text edits, shared by every other layer."""
