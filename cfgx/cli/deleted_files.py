"""Asks git which files a commit deletes, since pre-commit gives a hook only those that exist."""

import os
import subprocess
from contextlib import suppress


def deleted_files() -> list[str]:
    """Those that are staged, or those between the commits that pre-commit compares."""
    first, last = os.environ.get("PRE_COMMIT_FROM_REF"), os.environ.get("PRE_COMMIT_TO_REF")
    change = f"{first}...{last}" if first and last else "--staged"
    command = [
        "git",
        "diff",
        "--name-only",
        "--relative",
        "--no-renames",
        "--diff-filter=D",
        "-z",
        change,
        "--",
    ]
    with suppress(FileNotFoundError):
        names = subprocess.run(command, capture_output=True, check=False).stdout
        return [os.fsdecode(name) for name in names.split(b"\0") if name]
    return []
