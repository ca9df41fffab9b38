"""One rank's view of a miniature: its data, and the trace that it leaves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from . import trainee
from .protocol import Task, pack
from .trace import Trace


class RankRun(Trace):
    """What the `miniature` of a driver on torch is given."""

    def __init__(self, task: Task, device: str) -> None:
        super().__init__(task, device)
        self.trainee = trainee.current()
        self._weights: dict[str, torch.Tensor] = {}

    def batches(self, data_rank: int, data_size: int, size: int | None = None) -> Iterator[dict[str, Any]]:
        """The micro-batches of `indices`."""
        for indices in self.indices(data_rank, data_size, size):
            yield self.trainee.batch(indices)

    def drew(self, indices: list[int]) -> None:
        """For a framework that loads the samples itself: those that this rank trains on."""
        self._drawn += indices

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
        weights: whole tensors after the step, by `Trainee.names`; the fp32 masters where there are any.
        """
        changes = {}
        for name, weight in weights.items():
            before = self._weights.get(name, self.trainee.weights()[name])
            now = weight.detach().to("cpu", torch.float32, copy=True).reshape(before.shape)
            for part, change in self.trainee.shared(name, now - before).items():
                changes[part] = pack(change.flatten().tolist())
            self._weights[name] = now
        self.close_step(rate, loss, grad_norm, changes)


class RecomputeWatch:
    """Sees recomputation as a forward pass that runs inside a backward pass.

    `layers` are modules that only whole-layer recomputation runs again (`Trainee.mlps`),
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


def norm(tensors: Iterable[torch.Tensor]) -> float:
    return float(sum(float(tensor.detach().double().square().sum()) for tensor in tensors) ** 0.5)
