"""The two kinds of DeepSpeed job: a generated module, and a config with its script's client objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule, TiedLayerSpec
from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology

from .. import clients, generated, tiny, trainee
from ..ds_engine import settings
from ..protocol import STAND_IN_OPTIMIZER, CannotRun, Miniature

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.driver_input import DeepSpeedInput


class StartedEngine(NamedTuple):
    """A live engine, with the function that runs one optimizer step on it."""

    engine: Any
    train_step: Callable[[Iterator[dict[str, Any]]], float | None]
    data_rank: int
    data_size: int


class DeepSpeedModuleJob:
    """A setup module, whose own `setup` and `train_step` do everything."""

    def __init__(self, path: str, world_size: int | None) -> None:
        self.module = generated.load(path)
        self.original: settings.Config = self.module.CONFIG
        self.config = self.module.CONFIG = settings.runnable(self.original)
        self.world: int | None = getattr(self.module, "WORLD_SIZE", None) or world_size
        self.pipeline: int = getattr(self.module, "PIPELINE_PARALLEL", 1)
        self.mpu_size: int = getattr(self.module, "TENSOR_PARALLEL", 1) if self.pipeline > 1 else 1
        self.recompute: bool | None = getattr(self.module, "RECOMPUTE", False)
        self.steps: int | None = getattr(self.module, "TRAIN_STEPS", None)
        self.unknown: list[str] = []
        self.build_model: Callable[[Any], Any] | None = getattr(self.module, "build_model", None)
        if not trainee.current().is_own:
            generated.override(self.module, ADDITIONS={})

    def shrink_module(self, mini: Miniature | None) -> None:
        if mini:
            layout = {"TENSOR_PARALLEL": mini.tensor, "PIPELINE_PARALLEL": mini.pipeline}
            generated.override(self.module, WORLD_SIZE=mini.world, **layout)
        if hasattr(self.module, "BATCH_RAMP"):
            generated.override(self.module, global_batch=lambda step: self.config[settings.GLOBAL])
        self._stand_in(bool(mini and mini.stand_in_optimizer), bool(mini and mini.stand_in_schedule))

    def start(self, model: Any, mini: Miniature | None) -> StartedEngine:
        self.shrink_module(mini)
        if self.pipeline > 1 and not hasattr(self.module, "as_layers"):
            model = trainee.current().sequential(model, mini.pipeline if mini else self.pipeline)
        state = self.module.setup(model)
        step = self.module.train_step
        return StartedEngine(
            state.engine, lambda batches: step(state, batches), state.data_rank, state.data_size
        )

    def _stand_in(self, optimizer: bool, schedule: bool) -> None:
        def build_optimizer(model: Any) -> Any:
            self.config["zero_force_ds_cpu_optimizer"] = False
            return clients.stand_in_optimizer(model.parameters())

        generated.stand_in(
            self.module, "build_optimizer", build_optimizer, always=optimizer, used=self.unknown
        )
        generated.stand_in(
            self.module, "parameter_groups", lambda model: model.parameters(), always=False, used=self.unknown
        )
        build_scheduler = clients.stand_in_scheduler
        generated.stand_in(
            self.module, "build_scheduler", build_scheduler, always=schedule, used=self.unknown
        )
        if optimizer:
            self.config["optimizer"] = {"type": "AdamW", "params": dict(STAND_IN_OPTIMIZER)}
        if schedule:
            self.config.pop("scheduler", None)


class DeepSpeedConfigJob:
    """The loop that DeepSpeed documents, around the user's config and statically read client objects."""

    def __init__(self, native: DeepSpeedInput) -> None:
        self.original: settings.Config = native["config"]
        self.config = settings.runnable(self.original)
        self.world: int | None = native.get("world_size")
        self.pipeline: int = native.get("pipeline") or 1
        self.mpu_size: int = native.get("tensor") or 1
        self.recompute: bool | None = native.get("recompute")
        self.steps: int | None = native.get("steps")
        self.build_model: Callable[[Any], Any] | None = None
        self.native = native.copy()
        # A client object beats its section, so a section counts only where there is none.
        sections = settings.unknown_sections(self.original)
        if not native.get("optimizer") and "optimizer" not in self.config:
            self.native["optimizer"] = {"unknown": "the config has no optimizer that is known"}
        if not native.get("scheduler") and "schedule" in sections:
            self.native["scheduler"] = {"unknown": "the config's scheduler is not known"}
        self.unknown = clients.unknowns(self.native)

    def start(self, model: Any, mini: Miniature | None) -> StartedEngine:
        deepspeed.init_distributed()
        tensor = min(self.mpu_size, mini.tensor) if mini else self.mpu_size
        mpu = None
        names = trainee.current().names(model)
        if self.pipeline > 1:
            model = self._cut(model, mini.pipeline if mini else self.pipeline, tensor)
        else:
            mpu = _Mpu(tensor) if tensor > 1 else None
            if self.recompute:
                model.gradient_checkpointing_enable()
        named = [(names.get(parameter, name), parameter) for name, parameter in model.named_parameters()]
        if "optimizer" in self.unknown:
            self.config["zero_force_ds_cpu_optimizer"] = False
        optimizer = clients.build_optimizer(self.native, named, mini)
        has_scheduler = self.native.get("scheduler") or (mini and mini.stand_in_schedule)
        engine = deepspeed.initialize(
            model=model,
            config=self.config,
            optimizer=optimizer,
            model_parameters=None if optimizer else clients.groups(self.native, named),
            lr_scheduler=(lambda inner: clients.build_scheduler(self.native, inner, mini))
            if has_scheduler
            else None,
            mpu=mpu,
        )[0]
        step = _pipeline_step if self.pipeline > 1 else _step
        group = engine.data_parallel_group
        return StartedEngine(engine, lambda batches: step(engine, batches), group.rank(), group.size())

    def _cut(self, model: Any, stages: int, tensor: int) -> Any:
        world = dist.get_world_size()
        if world % (stages * tensor):
            raise ValueError(f"{world} ranks cannot be divided into {stages} stages of {tensor}")
        if getattr(model.config, "output_router_logits", False):
            raise CannotRun("how its pipeline carries the routers' balancing loss is not known")
        return PipelineModule(
            _keep_tied(model, list(trainee.current().sequential(model, stages))),
            topology=PipeModelDataParallelTopology(stages, tensor, world // (stages * tensor)),
            loss_fn=trainee.current().loss_fn,
            partition_method="uniform",
            activation_checkpoint_interval=int(bool(self.recompute)),
            checkpointable_layers=[tiny.Block.__name__],
        )


class _Weights(torch.nn.Module):
    """Gives a stage parameters that another layer computes with."""

    def __init__(self, weight: Any) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden


def _keep_tied(model: Any, layers: list[Any]) -> list[Any]:
    """A script's own pipeline is taken to tie what its model's config ties."""
    first, *middle, head = layers
    table = model.get_input_embeddings().weight
    if head.weight is not table:
        return layers
    return [
        TiedLayerSpec("tokens", _Weights, table, forward_fn=lambda _, tokens: first(tokens)),
        *(_Weights(parameter) for parameter in first.parameters() if parameter is not table),
        *middle,
        TiedLayerSpec("tokens", _Weights, table, forward_fn=lambda _, hidden: head(hidden)),
    ]


def _step(engine: Any, batches: Iterator[dict[str, Any]]) -> float:
    losses = []
    for _ in range(engine.gradient_accumulation_steps()):
        loss = engine(**{key: value.to(engine.device) for key, value in next(batches).items()}).loss
        losses.append(loss.item())
        engine.backward(loss)
        engine.step()
    return sum(losses) / len(losses)


def _pipeline_step(engine: Any, batches: Iterator[dict[str, Any]]) -> float:
    return engine.train_batch((batch["input_ids"], batch["labels"]) for batch in batches).item()


class _Mpu:
    """The groups of a model that does its own tensor parallelism. The small model is whole on each rank."""

    def __init__(self, size: int) -> None:
        grid = torch.arange(dist.get_world_size()).reshape(-1, size)
        self._model = dist.new_subgroups_by_enumeration(grid.tolist())[0]
        self._data = dist.new_subgroups_by_enumeration(grid.T.tolist())[0]

    def get_model_parallel_group(self) -> Any:
        return self._model

    def get_model_parallel_rank(self) -> int:
        return self._model.rank()

    def get_model_parallel_world_size(self) -> int:
        return self._model.size()

    def get_data_parallel_group(self) -> Any:
        return self._data

    def get_data_parallel_rank(self) -> int:
        return self._data.rank()

    def get_data_parallel_world_size(self) -> int:
        return self._data.size()
