"""One rank's view of a miniature: its data, and the trace that it leaves."""

from __future__ import annotations

import itertools
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from . import tiny
from .protocol import Observed, Step, Task, pack


class Run:
    """What a driver's `miniature` is given. The ranks' traces are merged, so each reports what it holds."""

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
        self._weights = dict(tiny.weights())
        self._clock = time.perf_counter()

    def batches(self, data_rank: int, data_size: int, size: int | None = None) -> Iterator[dict[str, Any]]:
        """This rank's endless micro-batches, of `size` samples if not `mini.micro`. Make it once.

        Whatever the layout, a step draws the next `global_batch` samples of one stream. Only what is
        drawn counts as consumed, so nothing may read ahead.
        """
        size = size or self.mini.micro
        self._clock = time.perf_counter()
        for turn in itertools.count():
            start = (turn * data_size + data_rank) * size
            indices = list(range(start, start + size))
            self._drawn += indices
            yield tiny.batch(indices)

    def record(
        self,
        *,
        rate: float | None,
        loss: float | None,
        grad_norm: float | None,
        weights: Mapping[str, torch.Tensor],
    ) -> None:
        """Close one optimizer step. Every rank calls it, with None or {} for what it does not hold.

        rate: the learning rate that the step used. loss: this rank's mean over its micro-batches.
        grad_norm: the L2 norm of the whole model's averaged, unscaled gradient, before clipping.
        weights: whole tensors after the step, by Hugging Face name; the fp32 masters where there are any.
        """
        changes = {}
        for name, weight in weights.items():
            now = weight.detach().to("cpu", torch.float32, copy=True).reshape(self._weights[name].shape)
            changes[name] = pack((now - self._weights[name]).flatten().tolist())
            self._weights[name] = now
        numbers = [None if value is None else float(value) for value in (rate, loss, grad_norm)]
        seconds = time.perf_counter() - self._clock
        self.steps.append(Step(self._drawn, numbers[0], numbers[1], numbers[2], changes, seconds))
        self._drawn = []
        self._clock = time.perf_counter()


class RecomputeWatch:
    """Sees recomputation as a forward pass that runs inside a backward pass.

    `layers` are modules that only whole-layer recomputation runs again (`watch_llama` takes the MLPs),
    and `cores` those that selective recomputation runs again.
    """

    def __init__(self, layers: Iterable[Any], cores: Iterable[Any] = ()) -> None:
        self._calls: Counter[str] = Counter()
        for mode, modules in (("full", layers), ("selective", cores)):
            for module in modules:
                module.register_forward_pre_hook(lambda *_, mode=mode: self._count(mode))

    def _count(self, mode: str) -> None:
        in_backward = torch._C._current_graph_task_id() != -1
        self._calls[mode if in_backward else "none"] += 1

    @property
    def mode(self) -> str | None:
        """For `Observed.recompute`; None on a rank where no watched module ran."""
        return next((mode for mode in ("full", "selective", "none") if self._calls[mode]), None)


def watch_llama(llama: Any) -> RecomputeWatch:
    return RecomputeWatch(layer.mlp for layer in llama.model.layers)


def norm(tensors: Iterable[torch.Tensor]) -> float:
    return float(sum(float(tensor.detach().double().square().sum()) for tensor in tensors) ** 0.5)
