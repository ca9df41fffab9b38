"""Rules for gpc.config."""
