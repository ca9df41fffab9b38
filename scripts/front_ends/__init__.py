"""Runs each front end's real argument classes, to extract its table and to judge cfgx's reading."""
