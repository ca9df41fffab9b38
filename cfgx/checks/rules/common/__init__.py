"""Rules for every dialect."""
