"""Finds the Python programs that a script starts, and on how many ranks."""

from cfgx.job.launch.finding import find_launches
from cfgx.job.launch.results import Launch

__all__ = ["Launch", "find_launches"]
