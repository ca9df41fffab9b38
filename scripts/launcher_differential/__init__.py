"""Compares the rank counts that cfgx reads with those of the real launchers."""
