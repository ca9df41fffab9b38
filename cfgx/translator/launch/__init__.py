"""Completes a written launch.sh with what the source does around its launcher."""
