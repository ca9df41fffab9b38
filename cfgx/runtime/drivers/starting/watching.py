"""What one rank of a started job does: its samples, the labels of its loss, its weights and its optimizer.

It watches torch alone, so it is the same for every engine.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_hook
from torch.optim import optimizer as optimizers

from ..protocol import IGNORED, RankLog, Sample, StartedStep


def samples_of(batch: Mapping[str, Any]) -> list[Sample]:
    """Of a micro-batch for a Transformers model, which shifts `labels` unless it is given `shift_labels`."""
    labels = batch.get("shift_labels")
    if labels is None:
        labels = functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
    mask = batch.get("attention_mask")
    if mask is not None and mask.is_floating_point():
        mask = mask == 0
    return samples_from(batch["input_ids"], labels, batch.get("position_ids"), mask)


def samples_from(tokens: Any, labels: Any, positions: Any, attends: Any) -> list[Sample]:
    """`attends` is [batch, 1, query, key], and true where the query sees the key."""
    length = tokens.shape[1]
    in_order = torch.arange(length).expand(len(tokens), length)
    seen = in_order + 1 if attends is None or attends.ndim < 3 else attends.sum(-1).reshape(-1, length)
    parts = (tokens, labels, in_order if positions is None else positions, seen.expand_as(in_order))
    names = ("tokens", "labels", "positions", "attention")
    return [dict(zip(names, row, strict=True)) for row in zip(*(p.tolist() for p in parts), strict=True)]


class Watch:
    """Adds to `log` a step for each optimizer step between `begin` and `end`."""

    def __init__(self, log: RankLog) -> None:
        self._log = log
        self._step: StartedStep | None = None
        self._modules: dict[Any, None] = {}
        self._collecting = register_module_forward_hook(self._ran)
        optimizers.register_optimizer_step_pre_hook(self._before_update)
        optimizers.register_optimizer_step_post_hook(self._after_update)
        self.follow_loss(functional, "cross_entropy")

    def follow_loss(self, owner: Any, name: str) -> None:
        """That function takes the logits, and then the labels."""
        loss = getattr(owner, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._step is not None and len(args) > 1 and not args[1].is_floating_point():
                self._step.losses_on.append(args[1].flatten().tolist())
            return loss(*args, **kwargs)

        setattr(owner, name, watched)

    def begin(self) -> None:
        self._step = StartedStep()
        self._log.steps.append(self._step)

    def end(self) -> None:
        self._step = None
        self._collecting.remove()

    @contextmanager
    def step(self) -> Iterator[None]:
        self.begin()
        yield
        self.end()

    def drew(self, samples: list[Sample]) -> None:
        if self._step is not None:
            self._step.samples += samples

    def _ran(self, module: Any, *_: object) -> None:
        if self._step is not None:
            self._modules[module] = None

    def _before_update(self, optimizer: Any, *_: object) -> None:
        """The weights are read here, since some engines gather them only for the next forward pass."""
        if self._step is not None:
            self._step.weights = self._step.weights or self._weights()
            _add_state(optimizer, self._step.before)

    def _after_update(self, optimizer: Any, *_: object) -> None:
        if self._step is not None:
            _add_state(optimizer, self._step.after)

    def _weights(self) -> dict[str, float]:
        """Those that are not sharded among the data ranks, by their names and shapes."""
        inner = {part for module in self._modules for part in module.modules() if part is not module}
        roots = [module for module in self._modules if module not in inner and list(module.parameters())]
        return {
            f"{number}:{name}:{list(weight.shape)}": _digest(weight)
            for number, root in enumerate(roots)
            for name, weight in root.named_parameters()
            if not _is_sharded(weight) and _is_held(weight)
        }


def _is_sharded(weight: Any) -> bool:
    """By FSDP, by DeepSpeed's ZeRO-3, or by the ZeRO of ColossalAI's legacy engine."""
    return isinstance(weight, DTensor) or hasattr(weight, "ds_id") or hasattr(weight, "colo_attr")


def _is_held(tensor: Any) -> bool:
    return bool(tensor.data.numel() and tensor.data.untyped_storage().size())


def _add_state(optimizer: Any, sums: dict[str, float]) -> None:
    """An engine may step once for each group, on flat shards. Sums do not depend on how they are cut."""
    for group in optimizer.param_groups:
        for weight in filter(_is_held_shard, group["params"]):
            state = {"weights": weight, **optimizer.state.get(weight, {})}
            steps = state.pop("step", group.get("step"))
            if steps is not None:
                sums["step"] = max(sums.get("step", 0.0), float(steps))
            for name, value in state.items():
                if torch.is_tensor(value):
                    sums[name] = sums.get(name, 0.0) + _digest(value)


def _is_held_shard(tensor: Any) -> bool:
    return isinstance(tensor, DTensor) or _is_held(tensor)


def _digest(tensor: Any) -> float:
    local = tensor.to_local() if isinstance(tensor, DTensor) else tensor
    return float(local.data.double().abs().sum())
