"""Long work on several threads, with a progress bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import timedelta
from itertools import islice
from typing import TypeVar

Task = TypeVar("Task")
_THREADS = 4  # some wait for the disk; more would wait for the interpreter, and cost memory
_BAR_WIDTH = 24


class ProgressBar:
    """On a terminal it is redrawn in place. A log gets a line now and then."""

    def __init__(self, label: str, total: int, shown: bool) -> None:
        self._label, self._total, self._shown, self._done = label, total, shown, 0
        self._in_place = sys.stderr.isatty()
        self._started = self._drawn = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        if time.monotonic() - self._drawn >= (0.2 if self._in_place else 30):
            self._draw()

    def close(self) -> None:
        if self._drawn > self._started:
            self._draw()
            if self._in_place:
                print(file=sys.stderr)

    def _draw(self) -> None:
        if not (self._shown and self._done):
            return
        self._drawn = time.monotonic()
        share, speed = self._done / self._total, self._done / (self._drawn - self._started)
        left = timedelta(seconds=round((self._total - self._done) / speed))
        line = (
            f"{self._label} [{'#' * int(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%}"
            f" of {size_text(self._total)}, {size_text(speed)}/s, {left} left"
        )
        print(f"\r{line}\x1b[K" if self._in_place else f"{line}\n", end="", file=sys.stderr, flush=True)


def size_text(count: float) -> str:
    unit, name = next(
        (pair for pair in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB")) if count >= pair[0]), (1e3, "kB")
    )
    return f"{count / unit:.1f} {name}"


def run_all(work: Callable[[Task], int], tasks: Iterable[Task], bar: ProgressBar) -> None:
    """`work` returns the bytes that it has dealt with. After an error, no further task is begun."""
    # Once it has freed a block of this size, glibc reuses smaller ones. New pages cost more than the copying.
    bytes(2**24)
    waiting = iter(tasks)
    running: set[Future[int]] = set()
    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            while True:
                running |= {pool.submit(work, task) for task in islice(waiting, _THREADS - len(running))}
                if not running:
                    return
                done, running = wait(running, return_when=FIRST_COMPLETED)
                bar.advance(sum(future.result() for future in done))
    finally:
        bar.close()
