"""Reading weights, gradients and placement out of a live engine, whichever optimizer wrapper it has."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from deepspeed.runtime.fp16.fused_optimizer import FP16_Optimizer
from deepspeed.runtime.fp16.unfused_optimizer import FP16_UnfusedOptimizer
from deepspeed.utils import groups, safe_get_local_fp32_param

from .. import trainee, verdict
from ..protocol import Observed
from ..recording import norm


def _exchange(tensors: list[torch.Tensor], group: Any) -> list[Any]:
    """For each tensor, every rank's own, in the order of the ranks."""
    everyone: list[Any] = [None] * group.size()
    dist.all_gather_object(
        everyone, [tensor.detach().to("cpu", copy=True) for tensor in tensors], group=group
    )
    return list(zip(*everyone, strict=True))


class EngineProbe:
    """Watches the updates of one engine."""

    def __init__(self, engine: Any, names: dict[Any, str]) -> None:
        self._engine = engine
        self._optimizer = engine.optimizer
        self._names = {parameter: names[parameter] for parameter in engine.module.parameters()}
        self._wrapped = engine.optimizer is not engine.basic_optimizer
        self._own_norm: float | None = None
        self._scale = 1.0
        self._kept_gradients = False
        update = engine._take_model_step

        def watched_update(*args: Any, **kwargs: Any) -> Any:
            self._before_update()
            return update(*args, **kwargs)

        engine._take_model_step = watched_update

    def _before_update(self) -> None:
        self._kept_gradients |= any(parameter.grad is not None for parameter in self._names)
        if isinstance(self._optimizer, FP16_UnfusedOptimizer):  # the one wrapper that reports it scaled
            self._scale = self._optimizer.loss_scale_config.cur_scale
        if self._wrapped:
            return
        # Of the stages that hold a tied weight, one counts it.
        counted = [
            p for p in self._names if p.grad is not None and not getattr(p, "ds_pipe_replicated", False)
        ]
        gradients = self._whole({self._names[parameter]: parameter.grad for parameter in counted})
        square = torch.tensor(norm(gradients.values()) ** 2, dtype=torch.float64, device=self._engine.device)
        if self._engine.pipeline_parallelism:
            dist.all_reduce(square, group=self._engine.grid.get_pipe_parallel_group())
        scaler = getattr(self._engine, "torch_autocast_z0_gradscaler", None)
        self._own_norm = square.item() ** 0.5 / (scaler.get_scale() if scaler else 1.0)

    def grad_norm(self) -> float | None:
        reported = self._engine.get_global_grad_norm() if self._wrapped else self._own_norm
        return None if reported is None else float(reported) / self._scale

    def weights(self) -> dict[str, torch.Tensor]:
        masters = self._unsharded_masters() or self._sharded_masters()
        return self._whole(
            {name: masters.get(parameter, parameter) for parameter, name in self._names.items()}
        )

    def _sharded_masters(self) -> dict[Any, torch.Tensor]:
        """What `safe_get_full_fp32_param` gives, in one exchange and not one for each parameter."""
        if not self._wrapped:
            return {}
        own = []
        for parameter in self._names:
            if hasattr(parameter, "ds_id"):
                own.append(safe_get_local_fp32_param(parameter))
            else:
                mapping = parameter._hp_mapping
                own.append(mapping.get_hp_fragment() if mapping else torch.empty(0))
        masters = {}
        for parameter, shards in zip(
            self._names, _exchange(own, self._engine.data_parallel_group), strict=True
        ):
            shape = getattr(parameter, "ds_shape", parameter.shape)
            masters[parameter] = torch.cat([shard.flatten() for shard in shards])[: shape.numel()].view(shape)
        return masters

    def _unsharded_masters(self) -> dict[Any, torch.Tensor]:
        optimizer = self._optimizer
        if isinstance(optimizer, FP16_Optimizer):
            flats = zip(optimizer.fp32_groups_flat, optimizer.fp16_groups, strict=True)
            masters = [flat.split([parameter.numel() for parameter in group]) for flat, group in flats]
        elif isinstance(optimizer, FP16_UnfusedOptimizer):
            masters = optimizer.fp32_groups
        else:
            return {}
        return {
            parameter: master.reshape(parameter.shape)
            for group, mastered in zip(optimizer.fp16_groups, masters, strict=True)
            for parameter, master in zip(group, mastered, strict=True)
        }

    def _whole(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Join what AutoTP has split."""
        shapes = {name: trainee.current().weights()[name].shape for name in tensors}
        split = [name for name, tensor in tensors.items() if tensor.shape != shapes[name]]
        if not split:
            return tensors
        gathered = _exchange([tensors[name] for name in split], groups.get_tensor_model_parallel_group())
        return tensors | {
            name: torch.cat(shards, dim=0 if shards[0].shape[0] != shapes[name][0] else 1)
            for name, shards in zip(split, gathered, strict=True)
        }

    def observe(self, observed: Observed) -> None:
        optimizer, inner = self._optimizer, self._engine.basic_optimizer
        observed.decay = {
            self._names[parameter]: float(inner.param_groups[index].get("weight_decay", 0.0))
            for index, members in self._groups()
            for parameter in members
            if parameter in self._names  # a wrapper pads its groups
        }
        shards = [parameter.ds_tensor for parameter in self._names if hasattr(parameter, "ds_tensor")]
        total = sum(getattr(parameter, "ds_numel", parameter.numel()) for parameter in self._names)
        updated = getattr(optimizer, "fp32_partitioned_groups_flat", None) or [
            parameter for group in inner.param_groups for parameter in group["params"]
        ]
        updated = getattr(optimizer, "single_partition_of_fp32_groups", None) or updated
        if sum(tensor.numel() for tensor in updated) > 0.75 * total:
            observed.stage = 0
        elif shards and sum(shard.numel() for shard in shards) < 0.75 * total:
            observed.stage = 3
        else:
            split = getattr(optimizer, "partition_gradients", False) and not self._kept_gradients
            observed.stage = 2 if split else 1
        offloads = getattr(optimizer, "cpu_offload", False) or getattr(optimizer, "offload_optimizer", False)
        observed.offload_optimizer = bool(offloads) and any(tensor.is_cpu for tensor in updated)
        offloads = getattr(optimizer, "offload_param", False)
        observed.offload_parameters = bool(offloads) and any(shard.is_cpu for shard in shards)
        if (observed.offload_optimizer or observed.offload_parameters) and self._engine.device.type == "cpu":
            verdict.note("on a CPU, offload shows as the engine's offload path running, not as memory saved")

    def _groups(self) -> list[tuple[int, list[Any]]]:
        """The model's parameters, by the index of the optimizer group that updates them."""
        optimizer = self._optimizer
        if hasattr(optimizer, "sub_group_to_group_id"):
            return [
                (optimizer.sub_group_to_group_id[i], each) for i, each in enumerate(optimizer.fp16_groups)
            ]
        for name in ("bit16_groups", "bf16_groups", "fp16_groups"):
            if hasattr(optimizer, name):
                return list(enumerate(getattr(optimizer, name)))
        return [(index, group["params"]) for index, group in enumerate(optimizer.param_groups)]
