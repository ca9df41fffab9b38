"""Looking into a legacy engine's optimizer: its settings, its master weights and its gradients."""

from __future__ import annotations

from typing import Any

import torch
from colossalai.legacy.amp.naive_amp import FP16Optimizer
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.zero import ShardedOptimizerV2
from colossalai.legacy.zero.gemini.tensor_placement_policy import CPUTensorPlacementPolicy
from colossalai.legacy.zero.sharded_model import sharded_model_v2

from .. import verdict
from ..colossalai_shared.optimizers import layers_of, loss_scale
from ..colossalai_shared.probe import OptimizerProbe, after, before
from ..colossalai_shared.shards import Piece, piece
from ..protocol import Facts
from .models import NamedModel


class PlainProbe(OptimizerProbe):
    """For an engine in fp32, whose earlier pipeline stages start their backward pass from a gradient."""

    def watch(self) -> None:
        super().watch()
        after(self.optimizer, "backward_by_grad", self.keep_gradients)

    def keep_gradients(self) -> None:
        """The two ends of a pipeline have yet to add up a tied table's gradient, and pieces are averaged."""
        self.gradients = [
            self._piece(each, each.grad, 0.5 if hasattr(each, "pipeline_shared_module_pg") else 1.0)
            for each in self.held()
            if each.grad is not None
        ]


class NaiveProbe(OptimizerProbe):
    """For AMP_TYPE.NAIVE, which has whole master weights."""

    def __init__(self, optimizer: Any, model: NamedModel) -> None:
        super().__init__(optimizer, model.names)
        pairs = zip(optimizer._fp32_master_param_groups, optimizer._fp16_param_groups, strict=True)
        self.working = {id(master): half for pair in pairs for master, half in zip(*pair, strict=True)}

    @property
    def scaler(self) -> Any:
        return self.optimizer.grad_scaler

    def watch(self) -> None:
        after(self.optimizer, "_assign_grad_to_fp32_master_param", self.keep_gradients)

    def locate(self, tensor: Any) -> tuple[Any, int]:
        return self.working.get(id(tensor), tensor), 0


class EngineZeroProbe(OptimizerProbe):
    """For a config with `zero`, where each rank has a flat shard of the master weights."""

    def __init__(self, optimizer: Any, model: NamedModel) -> None:
        super().__init__(optimizer, model.names)
        self.shapes = model.shapes

    @property
    def scaler(self) -> Any:
        return None if self.optimizer.bf16 else self.optimizer.grad_scaler

    @property
    def dtype(self) -> str:
        return "bf16" if self.optimizer.bf16 else "fp16"

    def describe(self, facts: Facts) -> None:
        facts.dtype = self.dtype
        facts.stage = 3 if self.optimizer.model.sharded_params else 2
        facts.offload_optimizer = facts.offload_parameters = (
            "cpu" if self.optimizer.model.cpu_offload else "none"
        )

    def watch(self) -> None:
        after(self.optimizer, "backward", self._look)
        after(self.optimizer, "backward_by_grad", self._look)
        before(self.optimizer, "backward", self._observe)
        if not torch.cuda.is_available():
            after(sharded_model_v2, "colo_model_data_move_to_cpu", lambda: self._saw("offload_optimizer"))
            after(CPUTensorPlacementPolicy, "evict_tensors", lambda: self._saw("offload_parameters"))

    def _saw(self, offload: str) -> None:
        """Gradients went to the host for its update, or weights were evicted there."""
        setattr(self.observed, offload, True)
        verdict.note("on a CPU, offload shows as the engine's offload path running, not as memory saved")

    def _look(self) -> None:
        scale = loss_scale(self.scaler)
        held = [each for each in self.held() if not each.colo_attr.saved_grad.is_null()]
        self.gradients = [self._piece(each, each.colo_attr.grad_payload, scale) for each in held]

    def _observe(self) -> None:
        parameter = next(self.held())
        whole = torch.Size(self.shapes[id(parameter)]).numel()
        weight, master = parameter.colo_attr.data_payload, self._weight(parameter)
        if weight.numel() < whole:
            self.observed.stage = 3
        else:
            self.observed.stage = 2 if master.numel() < whole else 0
        if torch.cuda.is_available():
            self.observed.offload_optimizer, self.observed.offload_parameters = master.is_cpu, weight.is_cpu

    def _weight(self, tensor: Any) -> Any:
        return self.optimizer.master_params[tensor].payload

    def _piece(self, tensor: Any, values: Any, divisor: float = 1.0) -> Piece:
        start = gpc.get_local_rank(ParallelMode.DATA) * values.numel()
        return piece(self.names[id(tensor)], self.shapes[id(tensor)], start, values, divisor)


def probe(engine: Any, model: NamedModel) -> OptimizerProbe:
    for layer in layers_of(engine.optimizer):
        if isinstance(layer, FP16Optimizer):
            return NaiveProbe(layer, model)
        if isinstance(layer, ShardedOptimizerV2):
            return EngineZeroProbe(layer, model)
    return PlainProbe(engine.optimizer, model.names)
