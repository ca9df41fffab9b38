"""The real `Trainer.train`: up to its first step at full size, and for a few steps in miniature."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from accelerate.utils import FullyShardedDataParallelPlugin
from torch.distributed.fsdp import CPUOffloadPolicy
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import Trainer, TrainerCallback

from .. import clients, trainee
from ..ds_engine import probe as deepspeed_probe
from ..ds_engine import settings
from ..protocol import CannotRun, Facts, RealScheduler, refusals
from ..recording import RankRun, RecomputeWatch
from . import probe
from .jobs import TrainerSetup

if TYPE_CHECKING:
    from cfgx.translator.huggingface.driver_input import TrainerInput

_DTYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}


class _SampleIndices:
    """A data set whose samples are their own indices."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> int:
        return index


def _trainer(job: TrainerSetup, args: Any, model: Any, samples: int, callback: Any) -> Any:
    def collate(indices: list[int]) -> dict[str, torch.Tensor]:
        return trainee.current().batch(indices) | {"indices": torch.tensor(indices)}

    return job.trainer_class(
        model=model,
        args=args,
        train_dataset=_SampleIndices(samples),
        data_collator=collate,
        callbacks=[callback],
    )


class _ReadyError(Exception):
    """The Trainer has built everything, and is about to take its first step."""


class _Halt(TrainerCallback):
    """Stops the Trainer before its first step."""

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        raise _ReadyError


def _asked_fsdp(args: Any) -> Any:
    """The plugin that the job asks for, whether or not Accelerate goes on to use it."""
    if args.deepspeed_plugin is not None:
        return None
    if args.fsdp_plugin_args is not None:
        return FullyShardedDataParallelPlugin(**args.fsdp_plugin_args)
    return FullyShardedDataParallelPlugin() if os.environ.get("ACCELERATE_USE_FSDP") == "true" else None


def _scheduler(trainer: Any) -> Any:
    return getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler)


def full_size(native: TrainerInput) -> tuple[Facts, RealScheduler | None]:
    ranks = native.get("world_size")
    if not ranks:
        raise CannotRun("the number of ranks is not known")
    with refusals():
        job = TrainerSetup(native)
    world = max(1, ranks // job.shared_ranks)
    os.environ.update(WORLD_SIZE=str(world), LOCAL_WORLD_SIZE=str(world))
    dist.init_process_group("fake", rank=0, world_size=world, store=FakeStore())
    model = job.model()
    with refusals():
        args = job.arguments(None)
        plugin = _asked_fsdp(args)
        trainer = _trainer(job, args, model, 2**40, _Halt())
        with suppress(_ReadyError):
            trainer.train()
    facts = Facts(world=ranks, data=args.world_size, steps=job.steps, unknown=job.unknown)
    facts.accumulation = args.gradient_accumulation_steps
    facts.global_batch = trainer.get_train_dataloader().total_batch_size * facts.accumulation
    facts.micro = facts.global_batch // (facts.accumulation * args.world_size)
    recomputes = model.is_gradient_checkpointing or (plugin is not None and plugin.activation_checkpointing)
    facts.recompute = "full" if recomputes else "none"
    if trainer.is_deepspeed_enabled:
        _read_deepspeed(facts, trainer.model_wrapped, job)
    else:
        _read_torch(facts, trainer, plugin)
    return facts, clients.schedule(trainer.optimizer, _scheduler(trainer))


def _read_deepspeed(facts: Facts, engine: Any, job: TrainerSetup) -> None:
    dtype = engine.torch_autocast_dtype() if engine.torch_autocast_enabled() else engine.get_data_types()[0]
    facts.dtype, facts.clip_norm = _DTYPES[dtype], float(engine.gradient_clipping())
    facts.stage = int(engine.zero_optimization_stage())
    offloads = (
        ("optimizer", "offload_optimizer", engine.zero_offload_optimizer(), 1),
        ("parameters", "offload_param", engine.zero_offload_param(), 3),
    )
    for part, key, offload, needed_stage in offloads:
        if offload is not None and offload.device != "none" and facts.stage >= needed_stage:
            setattr(
                facts, f"offload_{part}", "nvme" if key in settings.on_nvme(job.original or {}) else "cpu"
            )
        elif offload is not None and offload.device != "none":
            facts.idle.append(f"offload.{part}")
    clients.describe_optimizer(facts, engine.basic_optimizer)


def _read_torch(facts: Facts, trainer: Any, plugin: Any) -> None:
    accelerator = trainer.accelerator
    facts.dtype = accelerator.mixed_precision if accelerator.native_amp else "fp32"
    facts.clip_norm = max(0.0, float(trainer.args.max_grad_norm))
    # The claim is the job's own, so that the miniature has to show it.
    if plugin is not None and trainer.args.use_cpu:
        facts.idle.append("sharding.stage")
    elif plugin is not None:
        facts.stage = 3 if plugin.reshard_after_forward and plugin.auto_wrap_policy is not None else 2
        if isinstance(plugin.cpu_offload, CPUOffloadPolicy):
            facts.offload_optimizer = facts.offload_parameters = "cpu"
    clients.describe_optimizer(facts, trainer.optimizer.optimizer)


class _Recorder(TrainerCallback):
    """Watches the Trainer's own loop, and changes only where its schedule starts and when it stops."""

    def __init__(self, run: RankRun, model: Any) -> None:
        self.run, self.model = run, model
        self.names, self.watch = run.trainee.names(model), RecomputeWatch(run.trainee.mlps(model))
        self.dtypes: set[str] = set()
        self.rate = self.loss = 0.0
        self.trainer: Any = None
        self.probe: Any = None
        run.trainee.head(model).register_forward_hook(
            lambda module, inputs, output: self.dtypes.add(_DTYPES[output.dtype])
        )

    def watched(self, training_step: Callable[..., Any]) -> Callable[..., Any]:
        def step(model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
            self.run.drew(inputs.pop("indices").tolist())
            loss = training_step(model, inputs, *args, **kwargs)
            self.loss += float(loss)
            return loss

        return step

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        trainer = self.trainer
        if trainer.is_deepspeed_enabled:
            self.probe = deepspeed_probe.EngineProbe(trainer.model_wrapped, self.names)
        else:
            self.probe = probe.TorchProbe(trainer, self.model)
            if trainer.accelerator.scaler is not None:
                trainer.accelerator.scaler._init_scale = self.run.mini.loss_scale
        clients.advance(_scheduler(trainer), self.run.mini.first_step - 1)

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self.rate, self.loss = clients.rate(self.trainer.optimizer), 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.run.record(
            rate=self.rate, loss=self.loss, grad_norm=self.probe.grad_norm(), weights=self.probe.weights()
        )
        control.should_training_stop = len(self.run.steps) >= self.run.mini.steps


def miniature(run: RankRun) -> None:
    job, mini = TrainerSetup(run.native), run.mini
    model = job.model()
    os.environ["LOCAL_WORLD_SIZE"] = str(mini.world)
    dist.init_process_group("nccl" if run.device == "cuda" else "gloo")
    recorder = _Recorder(run, model)
    trainer = recorder.trainer = _trainer(
        job, job.arguments(mini), model, mini.global_batch * (mini.steps + 1), recorder
    )
    trainer.training_step = recorder.watched(trainer.training_step)
    with run.trainee.handing_over(model, (Trainer, "train")):
        trainer.train()
    if recorder.dtypes != {mini.dtype}:
        raise RuntimeError(f"the model computed in {', '.join(sorted(recorder.dtypes))}, not in {mini.dtype}")
    run.observed.recompute = recorder.watch.mode
    recorder.probe.observe(run.observed)
