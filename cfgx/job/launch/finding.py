"""Picks the launches out of a script's commands."""

from __future__ import annotations

from cfgx.job.launch.results import Launch
from cfgx.syntax.shell import ShellRun


def find_launches(run: ShellRun) -> list[Launch]:
    """Every start of a Python program, in order."""
    raise NotImplementedError
