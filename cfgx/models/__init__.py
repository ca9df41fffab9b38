"""Model architectures: one neutral description, and a file for each family in `families/`.

Smoke drivers load this package without the rest of cfgx, and a bundle holds a copy of it. So it imports only
the standard library, and its own modules by relative name.
"""
