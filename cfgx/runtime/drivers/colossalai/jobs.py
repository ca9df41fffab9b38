"""A Booster job, from a generated module or from a script's statically read arguments.

Both kinds offer `setup(model)` and `train_step(state, batches)`, and with a `Miniature` take its layout.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import colossalai
import torch
from colossalai.accelerator import get_accelerator
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, HybridParallelPlugin
from colossalai.interface import OptimizerWrapper
from colossalai.nn.optimizer import HybridAdam

from .. import clients, generated, trainee, verdict
from ..colossalai_shared import optimizers, sizes
from ..protocol import CannotRun, Miniature
from . import plugins

if TYPE_CHECKING:
    from cfgx.translator.colossalai.driver_input import BoosterInput


class BoosterModuleJob:
    """A generated train_setup.py, which owns the whole step."""

    def __init__(self, path: str, native: BoosterInput, mini: Miniature | None) -> None:
        self.module = module = generated.load(path)
        self.world = int(getattr(module, "WORLD_SIZE", 0) or native.get("world_size") or 1)
        self.experts = getattr(module, "EXPERT_PARALLEL", int(hasattr(module, "MoeHybridParallelPlugin")))
        _demand_experts(self.experts, mini)
        self.build_model = getattr(module, "build_model", None)
        if not trainee.current().is_own:  # its additions are for another class
            generated.override(module, complete_model=lambda model: None)
        self.tensor = getattr(module, "TENSOR_PARALLEL", 1) * getattr(module, "CONTEXT_PARALLEL", 1)
        self.stages = getattr(module, "PIPELINE_PARALLEL", 1)
        self.chunks = getattr(module, "MODEL_CHUNKS", 1)
        self.steps = getattr(module, "TRAIN_STEPS", None)
        self.knows_recompute = True
        self.calls_per_step = 1
        if hasattr(module, "BATCH_RAMP"):
            generated.override(module, global_batch=lambda step: module.BATCH_RAMP[-1][1])
        if mini:
            self._shrink(mini)
        self.batch_size = getattr(module, "MICRO_BATCH", None)
        if mini and self.accumulation == 1:
            self.batch_size = mini.micro * mini.accumulation
        adam = HybridAdam if hasattr(module, "GeminiPlugin") else torch.optim.AdamW
        self.unknown = optimizers.stand_in_for_builders(module, mini, adam)
        self._fit_plugin(mini)

    @property
    def accumulation(self) -> int:
        return getattr(self.module, "ACCUMULATION", 1)

    @accumulation.setter
    def accumulation(self, count: int) -> None:
        generated.override(self.module, ACCUMULATION=count)

    def _shrink(self, mini: Miniature) -> None:
        chunks = sizes.chunks_that_fit(self.chunks, mini)
        if self.stages > 1 and mini.pipeline == 1:
            raise CannotRun("train_setup.py is written for a pipeline that this miniature cannot hold")
        # A job that never accumulates is not made to: Gemini, for one, has to be told.
        self.accumulation = mini.accumulation if self.accumulation > 1 else 1
        generated.override(
            self.module,
            WORLD_SIZE=mini.world,
            TENSOR_PARALLEL=mini.tensor,
            PIPELINE_PARALLEL=mini.pipeline,
            EXPERT_PARALLEL=mini.data,
            MODEL_CHUNKS=chunks,
            MICRO_BATCH=mini.micro * mini.accumulation // self.accumulation,
        )
        if mini.tensor == 1:
            generated.override(self.module, SEQUENCE_PARALLEL=False)
        for name, off in (("CONTEXT_PARALLEL", 1), ("FP8", False)):
            if getattr(self.module, name, off) != off:
                verdict.gap(f"The miniature ran with {name} = {off}.")
                setattr(self.module, name, off)

    def _fit_plugin(self, mini: Miniature | None) -> None:
        precision = getattr(self.module, "PRECISION", "fp32")
        wanted = mini.dtype if mini else precision
        original = getattr(self.module, "build_plugin", None)

        def make(precision: str) -> Any:
            assert original is not None
            generated.override(self.module, PRECISION=precision)
            try:
                return original()
            finally:
                generated.override(self.module, PRECISION=wanted)

        generated.override(self.module, PRECISION=wanted)
        generated.override(self.module, build_plugin=lambda: plugins.build(make, precision, mini))

    def setup(self, model: Any) -> Any:
        return self.module.setup(model)

    def train_step(self, state: Any, batches: Iterator[dict[str, Any]]) -> float | None:
        return self.module.train_step(state, batches)


class BoosterScriptJob:
    """The real constructors with a script's own arguments, in the loop that the script was read to have."""

    def __init__(self, native: BoosterInput, mini: Miniature | None) -> None:
        self.native, self.mini = native, mini
        self.kind: Any
        plugin = native.get("plugin")
        self.kind, self.arguments = plugins.arguments(plugin) if plugin else (None, {})
        given = self.arguments
        self.experts = given.get("ep_size", 0)
        _demand_experts(self.experts, mini)
        self.build_model = None
        self.tensor = given.get("tp_size", 1) * (given.get("sp_size") or 1)
        self.stages, self.chunks = given.get("pp_size", 1), given.get("num_model_chunks", 1)
        sequence = (
            1 if given.get("sequence_parallelism_mode") in ("split_gather", "ring") else given.get("sp_size")
        )
        smallest = (given.get("tp_size", 1), self.stages, sequence or 1, given.get("extra_dp_size", 1))
        self.world = native.get("world_size") or math.prod(smallest) * (self.experts or 1)
        self.steps = (
            clients.decode(native.get("steps")) if not clients.is_unknown(native.get("steps")) else None
        )
        self.knows_recompute = isinstance(native.get("recompute"), bool)
        self.unknown = optimizers.script_unknowns(native)
        size = native.get("micro_batch")
        self.batch_size = None if isinstance(size, dict) else size  # a dict is an unknown
        self.accumulation = clients.decode(native.get("accumulation")) or 1
        # 1 where the script takes the mean over its micro-batches.
        self.loss_weight = self.accumulation / (
            clients.decode(native.get("loss_divisor")) or self.accumulation
        )
        self.calls_per_step = self.accumulation if native.get("scheduler_per_micro_batch") else 1
        self.clip = clients.decode(native.get("clip"))
        self.precision = given.get("precision", "fp16")
        if mini:
            self._shrink(mini)

    def _shrink(self, mini: Miniature) -> None:
        if self.stages > 1 and mini.pipeline == 1:
            self.accumulation = mini.accumulation
        else:  # A job that never accumulates is not made to: Gemini, for one, has to be told.
            self.accumulation = mini.accumulation if self.accumulation > 1 and self.stages == 1 else 1
        self.batch_size = mini.micro * mini.accumulation // self.accumulation
        self.arguments = plugins.shrink(self.kind, self.arguments, mini)
        if self.kind in (GeminiPlugin, HybridParallelPlugin) and mini.dtype == "fp32" != self.precision:
            self.clip = None  # with master weights it finds no gradients, and must not begin to act here

    def _plugin(self, precision: str) -> Any:
        takes_precision = self.kind is not plugins.PLUGINS[0]
        return self.kind(**(self.arguments | ({"precision": precision} if takes_precision else {})))

    def setup(self, model: Any) -> Any:
        colossalai.launch_from_torch()
        plugin = self.kind and plugins.build(self._plugin, self.precision, self.mini)
        options = clients.decode(self.native.get("booster") or {})
        if self.mini and self.mini.dtype == "fp32":
            options.pop("mixed_precision", None)
        booster = Booster(plugin=plugin, **options)
        if self.native.get("recompute") is True:
            model.gradient_checkpointing_enable()
        if getattr(plugin, "sequence_parallelism_mode", None) in ("split_gather", "ring"):
            _sum_row_biases(model)
        if plugin is None:
            model.to(get_accelerator().get_current_device())
        adam = HybridAdam if self.kind is GeminiPlugin else torch.optim.AdamW
        optimizer = optimizers.script_optimizer(self.native, list(model.named_parameters()), self.mini, adam)
        scheduler = clients.build_scheduler(self.native, optimizer, self.mini)
        model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
        if not isinstance(optimizer, OptimizerWrapper):
            optimizer = OptimizerWrapper(optimizer)
        rank, size = plugins.data_place(plugin)
        parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "booster": booster}
        return SimpleNamespace(**parts, data_rank=rank, data_size=size)

    def train_step(self, state: Any, batches: Iterator[dict[str, Any]]) -> float | None:
        plugin = state.booster.plugin
        can_wait = plugin is not None and plugin.support_no_sync() and getattr(plugin, "zero_stage", 0) < 2
        can_wait = can_wait and state.booster.mixed_precision is None
        losses = []
        for index in range(self.accumulation):
            waits = can_wait and index < self.accumulation - 1
            with state.booster.no_sync(state.model, state.optimizer) if waits else nullcontext():
                losses.append(self._backward(state, next(batches)))
        if self.clip:
            state.optimizer.clip_grad_by_norm(self.clip)
        state.optimizer.step()
        state.optimizer.zero_grad()
        for _ in range(self.calls_per_step if state.scheduler else 0):
            state.scheduler.step()
        return None if losses[0] is None else sum(map(float, losses)) / len(losses)

    def _backward(self, state: Any, batch: dict[str, Any]) -> Any:
        weight = self.loss_weight / self.accumulation
        if getattr(state.booster.plugin, "pp_size", 1) > 1:
            loss = state.booster.execute_pipeline(
                iter([batch]), state.model, lambda output, _: output.loss * weight, state.optimizer
            )["loss"]
            return None if loss is None else loss.detach() / weight
        device = get_accelerator().get_current_device()
        loss = state.model(**{key: value.to(device) for key, value in batch.items()}).loss
        state.booster.backward(loss * weight, state.optimizer)
        return loss.detach()


def _demand_experts(experts: int, mini: Miniature | None) -> None:
    if experts and mini and not trainee.current().experts:
        raise CannotRun("MoeHybridParallelPlugin runs only at full size: the tiny model has no experts")


def _sum_row_biases(model: Any) -> None:
    """ColossalAI's Llama policy expects no biases here, and does not sum their gradients."""
    for name, parameter in model.named_parameters():
        if name.endswith(("o_proj.bias", "down_proj.bias")):
            verdict.note(
                "The small model's output biases were marked for summing under sequence parallelism."
            )
            parameter.partial_derived = True


RunnableBoosterJob = BoosterModuleJob | BoosterScriptJob


def load(native: BoosterInput, mini: Miniature | None = None) -> RunnableBoosterJob:
    path = native.get("module")
    return BoosterModuleJob(path, native, mini) if path else BoosterScriptJob(native, mini)
