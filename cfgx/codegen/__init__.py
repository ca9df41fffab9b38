"""Writes Python and shell from plain values, and recognises the Python that any release wrote."""
