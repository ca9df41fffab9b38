"""Rewrites that several migrations need."""
