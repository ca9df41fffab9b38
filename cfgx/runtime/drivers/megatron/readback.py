"""The full-size stage: what Megatron's own objects say about a job that it has accepted."""

from __future__ import annotations

import itertools
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from megatron.training import training

from .. import verdict
from ..protocol import EVERY_STEP_UP_TO, Facts, RealScheduler
from . import flags
from .job import ConfiguredJob, at_full_size, batch_sizes, refusals

if TYPE_CHECKING:
    from cfgx.translator.megatron.driver_input import MegatronInput

_FSDP_STAGES = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}


def full_size(native: MegatronInput) -> tuple[Facts, RealScheduler | None]:
    job = at_full_size(native)
    group: dict[str, float] = {}
    with refusals():
        scheduler = training.get_optimizer_param_scheduler(SimpleNamespace(param_groups=[group]))
        batches = _distinct_batches(job.config)
    facts = _layout(job, batches[-1])
    _describe_optimizer(facts, job.config)
    _describe_length(facts, job.config, flags.split(native["argv"]))
    facts.unknown = sorted({*facts.unknown, *(native.get("unknown") or ())})
    if len(batches) > 1:
        sizes = ", ".join(map(str, batches))
        verdict.gap(f"Megatron's global batch grows ({sizes}); only the last size was compared.")
    sizes_ahead = batch_sizes()
    return facts, RealScheduler(
        rate=lambda: group["lr"],
        advance=lambda steps: scheduler.step(increment=sum(itertools.islice(sizes_ahead, steps))),
    )


def _distinct_batches(config: Any) -> list[int]:
    steps = min(config.train.train_iters, EVERY_STEP_UP_TO) if config.train.step_batch_size_schedule else 1
    return list(dict.fromkeys(itertools.islice(batch_sizes(), steps)))


def _layout(job: ConfiguredJob, global_batch: int) -> Facts:
    model, optimizer = job.config.model.transformer, job.config.optimizer
    data, micro = job.args.batch_parallel_size, job.config.train.micro_batch_size
    offloads = optimizer.optimizer_cpu_offload and optimizer.optimizer_offload_fraction > 0
    return Facts(
        world=job.args.world_size,
        data=data,
        tensor=model.tensor_model_parallel_size,
        pipeline=model.pipeline_model_parallel_size,
        chunks=model.virtual_pipeline_model_parallel_size or 1,
        micro=micro,
        accumulation=global_batch // (micro * data),
        global_batch=global_batch,
        dtype=_dtype(model),
        stage=_stage(job),
        offload_optimizer="cpu" if offloads else "none",
        recompute=model.recompute_granularity or "none",
    )


def _dtype(model: Any) -> str:
    if model.fp16:
        return "fp16"
    return "bf16" if model.bf16 else "fp32"


def _stage(job: ConfiguredJob) -> int:
    if job.args.use_torch_fsdp2:
        return 3
    if job.config.ddp.use_megatron_fsdp:
        return _FSDP_STAGES[job.config.ddp.data_parallel_sharding_strategy]
    return int(job.config.ddp.use_distributed_optimizer)


def _describe_optimizer(facts: Facts, config: Any) -> None:
    optimizer = config.optimizer
    facts.optimizer = optimizer.optimizer
    facts.clip_norm = max(optimizer.clip_grad, 0.0)
    facts.weight_decay = config.scheduler.end_weight_decay
    facts.decoupled = optimizer.decoupled_weight_decay and optimizer.optimizer != "sgd"
    if optimizer.optimizer == "adam":
        facts.betas, facts.eps = [optimizer.adam_beta1, optimizer.adam_beta2], optimizer.adam_eps
    elif optimizer.optimizer == "lion":
        facts.betas = [optimizer.lion_beta1, optimizer.lion_beta2]
    elif optimizer.optimizer == "sgd":
        facts.momentum = optimizer.sgd_momentum


def _describe_length(facts: Facts, config: Any, stated: list[flags.Flag]) -> None:
    if not flags.has(stated, "lr"):
        facts.unknown = ["optimizer", "schedule"]
    if flags.has(stated, "train_iters", "train_samples"):
        facts.steps = config.train.train_iters
    elif flags.has(stated, "lr_decay_iters", "lr_decay_samples"):
        facts.schedule_steps = config.train.train_iters
    elif config.scheduler.lr_decay_style != "constant" or config.scheduler.lr_warmup_fraction:
        facts.unknown = facts.unknown or ["schedule"]
