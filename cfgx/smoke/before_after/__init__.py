"""Runs a job before and after its migration, and compares what it trained."""
