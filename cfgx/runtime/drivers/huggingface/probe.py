"""Reading weights and placement out of a model that PyTorch's DDP or FSDP2 wraps."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.fsdp import CPUOffloadPolicy, FSDPModule
from torch.distributed.tensor import DTensor

from .. import verdict
from ..protocol import Observed


class TorchProbe:
    """Watches one rank's model and optimizer during the small run."""

    def __init__(self, trainer: Any, model: Any) -> None:
        self._trainer, self._model = trainer, model
        self._norm: float | None = None
        self._freed = False
        layers = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
        first, later = layers[0], layers[2]

        def look_back(*_: Any) -> None:
            self._freed |= all(isinstance(parameter, DTensor) for parameter in first.parameters())

        later.register_forward_pre_hook(look_back)
        clip = trainer.accelerator.clip_grad_norm_

        def watched_clip(*args: Any, **kwargs: Any) -> Any:
            norm = clip(*args, **kwargs)
            self._norm = float(_whole(norm))
            return norm

        trainer.accelerator.clip_grad_norm_ = watched_clip

    def _named(self) -> dict[str, Any]:
        return {n.replace("_checkpoint_wrapped_module.", ""): p for n, p in self._model.named_parameters()}

    def grad_norm(self) -> float | None:
        return self._norm

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: _whole(parameter.detach()) for name, parameter in self._named().items()}

    def observe(self, observed: Observed) -> None:
        optimizer, named = self._trainer.optimizer, self._named()
        decay = {
            id(p): float(group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]
        }
        observed.decay = {name: decay[id(parameter)] for name, parameter in named.items()}
        moments = [
            value
            for state in optimizer.state.values()
            for value in state.values()
            if getattr(value, "ndim", 0)
        ]
        is_sharded = isinstance(self._model, FSDPModule) and _is_split([*named.values(), *moments])
        sharded_stage = 3 if self._freed else 2
        observed.stage = sharded_stage if is_sharded else 0
        policies = [
            group.offload_policy
            for module in self._model.modules()
            if isinstance(module, FSDPModule)
            for group in module._get_fsdp_state()._fsdp_param_groups
        ]
        offloads = bool(policies) and all(isinstance(policy, CPUOffloadPolicy) for policy in policies)
        observed.offload_optimizer = observed.offload_parameters = offloads and all(
            p.is_cpu for p in named.values()
        )
        if offloads and self._trainer.args.device.type == "cpu":
            verdict.note("on a CPU, offload shows as FSDP's offload path running, not as memory saved")


def _whole(tensor: Any) -> Any:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _is_split(tensors: list[Any]) -> bool:
    if not all(isinstance(tensor, DTensor) for tensor in tensors):
        return False
    return bool(sum(t.to_local().numel() for t in tensors) < 0.75 * sum(t.numel() for t in tensors))
