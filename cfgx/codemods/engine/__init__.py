"""Finds, follows and edits code. It knows no migration."""
