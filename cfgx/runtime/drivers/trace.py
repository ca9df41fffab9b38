"""One rank's view of a miniature, in any framework: its samples, and the trace that it leaves."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator

from .protocol import Observed, Step, Task


class Trace:
    """What a driver's `miniature` draws samples from and reports steps to. On torch it is a `RankRun`.

    The ranks' traces are merged, so each reports what it holds.
    """

    def __init__(self, task: Task, device: str) -> None:
        assert task.mini is not None
        self.native = task.native
        self.mini = task.mini
        self.facts = task.facts  # this side's own, from full size; None if that stage was not run
        self.device = device
        self.rank = int(os.environ["RANK"])
        self.observed = Observed()
        self.steps: list[Step] = []
        self._drawn: list[int] = []
        self._clock = time.perf_counter()

    def indices(self, data_rank: int, data_size: int, size: int | None = None) -> Iterator[list[int]]:
        """The samples of this rank's endless micro-batches, `size` in each if not `mini.micro`. Make it once.

        Whatever the layout, a step draws the next `global_batch` samples of one stream. Only what is
        drawn counts as consumed, so nothing may read ahead.
        """
        size = size or self.mini.micro
        self._clock = time.perf_counter()
        for turn in itertools.count():
            start = (turn * data_size + data_rank) * size
            yield self.consume(list(range(start, start + size)))

    def consume(self, indices: list[int]) -> list[int]:
        self._drawn += indices
        return indices

    def close_step(
        self, rate: float | None, loss: float | None, grad_norm: float | None, changes: dict[str, str]
    ) -> None:
        numbers = [None if value is None else float(value) for value in (rate, loss, grad_norm)]
        seconds = time.perf_counter() - self._clock
        self.steps.append(Step(self._drawn, numbers[0], numbers[1], numbers[2], changes, seconds))
        self._drawn = []
        self._clock = time.perf_counter()
