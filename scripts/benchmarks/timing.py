"""Measures whole commands, for the benchmarks that compare them."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from statistics import median
from typing import NamedTuple

CFGX = (sys.executable, "-m", "cfgx")


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the command and the processes that it waited for."""
    megabytes: float
    """The peak of the largest process."""


def measure(command: Sequence[str], folder: str, statuses: Collection[int] = (0,)) -> Usage:
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in statuses:
        raise SystemExit(f"failed: {command}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Usage(seconds, usage.ru_utime + usage.ru_stime, megabytes)


def print_table(runs: Mapping[str, Sequence[Usage]], baseline: str) -> None:
    """The median of each command's runs, and its ratio to that of `baseline`."""
    medians = {name: Usage(*map(median, zip(*each, strict=True))) for name, each in runs.items()}
    base = medians[baseline]
    print(f"| Command | Seconds | Times {baseline} | CPU seconds | Times, in CPU | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (seconds, cpu, megabytes) in medians.items():
        print(
            f"| {name} | {seconds:.3f} | {seconds / base.seconds:.2f} "
            f"| {cpu:.3f} | {cpu / base.cpu_seconds:.2f} | {megabytes:.0f} |"
        )
