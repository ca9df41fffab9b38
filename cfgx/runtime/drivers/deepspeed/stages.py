"""DeepSpeed's engine at full size, over a process group that only pretends, and in miniature."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule
from torch.testing._internal.distributed.fake_pg import FakeStore

from .. import clients, trainee, verdict
from ..ds_engine import settings
from ..ds_engine.probe import EngineProbe
from ..protocol import Facts, RealScheduler, refusals
from ..recording import RankRun, RecomputeWatch
from ..trace import Trace
from .jobs import DeepSpeedConfigJob, DeepSpeedModuleJob

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.driver_input import DeepSpeedInput

_DTYPES = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def _job(native: DeepSpeedInput) -> DeepSpeedModuleJob | DeepSpeedConfigJob:
    path = native.get("module")
    return DeepSpeedModuleJob(path, native.get("world_size")) if path else DeepSpeedConfigJob(native)


def full_size(native: DeepSpeedInput) -> tuple[Facts, RealScheduler | None]:
    job = _job(native)
    world, batch_is_known = job.world, True
    if world is None:
        world, batch_is_known = settings.smallest_world(job.config, job.pipeline * job.mpu_size)
    os.environ["WORLD_SIZE"] = str(world)
    dist.init_process_group("fake", rank=0, world_size=world, store=FakeStore())
    deepspeed.init_distributed()
    autotp = settings.section(job.config, "tensor_parallel").get("autotp_size")
    tensor = autotp if isinstance(autotp, int) and autotp > 1 else 1
    trained = trainee.current()
    layers = max(job.pipeline, trained.layers)
    model = (
        trained.fitting_model(tensor, layers) if tensor > 1 or layers > trained.layers else trained.model()
    )
    with refusals():
        engine = job.start(model, None).engine

    facts = Facts(world=job.world, steps=job.steps, unknown=job.unknown)
    facts.tensor = max(job.mpu_size, engine.autotp_size())
    facts.pipeline = engine.num_stages if engine.pipeline_parallelism else 1
    facts.micro = int(engine.train_micro_batch_size_per_gpu())
    facts.accumulation = int(engine.gradient_accumulation_steps())
    data = engine.data_parallel_group.size() // (job.config.get("sequence_parallel_size") or 1)
    facts.data = data if job.world or world > facts.tensor * facts.pipeline else None
    facts.global_batch = facts.micro * facts.accumulation * data if batch_is_known else None
    dtype = engine.torch_autocast_dtype() if engine.torch_autocast_enabled() else engine.get_data_types()[0]
    facts.dtype = _DTYPES.get(dtype, "fp32")
    with refusals():  # "auto" passes DeepSpeed's parser, and then fails at the first update
        facts.clip_norm = float(engine.gradient_clipping())
    _read_memory(facts, engine, job, model)
    clients.describe_optimizer(facts, engine.basic_optimizer)
    scheduler = engine.lr_scheduler
    facts.schedule_steps = getattr(scheduler, "total_num_steps", None)
    return facts, clients.schedule(engine.optimizer, scheduler)


def _read_memory(facts: Facts, engine: Any, job: DeepSpeedModuleJob | DeepSpeedConfigJob, model: Any) -> None:
    facts.stage = int(engine.zero_optimization_stage())
    offloads = (
        ("optimizer", "offload_optimizer", engine.zero_offload_optimizer(), 1),
        ("parameters", "offload_param", engine.zero_offload_param(), 3),
    )
    for part, key, offload, needed_stage in offloads:
        if offload is None or offload.device == "none":
            continue
        if facts.stage >= needed_stage:
            setattr(facts, f"offload_{part}", "nvme" if key in settings.on_nvme(job.original) else "cpu")
        else:
            facts.idle.append(f"offload.{part}")
    by_pipeline = engine.pipeline_parallelism and engine.module.activation_checkpoint_interval > 0
    if job.recompute or by_pipeline or model.is_gradient_checkpointing:
        facts.recompute = "full"
    elif job.recompute is not None:
        facts.recompute = "none"
        if job.config.get("activation_checkpointing"):
            facts.idle.append("recompute.mode")


def _avoid_defects(job: DeepSpeedModuleJob | DeepSpeedConfigJob, run: Trace) -> None:
    """A generated module has to avoid the defects of its own precision itself, and fails if it does not."""
    defect = settings.stage_0_defect(job.config, run.mini)
    if defect and run.facts and run.facts.dtype != run.mini.dtype:
        verdict.note(f"the fp32 run used ZeRO stage 1, since at stage 0 DeepSpeed {defect}")
        settings.use_stage_1(job.config)
    elif defect and isinstance(job, DeepSpeedConfigJob):
        verdict.gap(f"at ZeRO stage 0 DeepSpeed {defect}; the {run.mini.dtype} run used stage 1 instead")
        settings.use_stage_1(job.config)


def shrink(job: DeepSpeedModuleJob | DeepSpeedConfigJob, run: Trace) -> None:
    settings.shrink(job.config, run.mini)
    _avoid_defects(job, run)
    if job.mpu_size > 1:
        verdict.left_out("tensor parallelism, which is its model's own; the tiny model was whole")
        whole = {"pipe_partitioned": False, "grad_partitioned": False}
        job.config["pipeline"] = settings.section(job.config, "pipeline") | whole


def miniature(run: RankRun) -> None:
    job = _job(run.native)
    shrink(job, run)
    model = run.trainee.model(job.build_model)
    names, watch = run.trainee.names(model), RecomputeWatch(run.trainee.mlps(model))
    with run.trainee.handing_over(model, (deepspeed, "initialize"), (PipelineModule, "__init__")):
        started = job.start(model, run.mini)
    engine = started.engine
    probe = EngineProbe(engine, names | run.trainee.names(model))  # AutoTP puts new parameters into the model
    clients.advance(engine.lr_scheduler, run.mini.first_step - 1)
    batches = run.batches(started.data_rank, started.data_size)
    for _ in range(run.mini.steps):
        rate = clients.rate(engine.optimizer)
        loss = started.train_step(batches)
        run.record(rate=rate, loss=loss, grad_norm=probe.grad_norm(), weights=probe.weights())
    run.observed.recompute = watch.mode
    probe.observe(run.observed)
