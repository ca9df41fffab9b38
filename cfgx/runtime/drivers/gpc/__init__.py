"""The driver for ColossalAI's legacy engine, which a gpc.config configures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.engine.gradient_accumulation import GradAccumLrSchedulerByStep

from .. import clients, trainee
from ..colossalai_shared import optimizers, process
from ..colossalai_shared.probe import train
from ..protocol import Facts, RealScheduler
from ..recording import RankRun, RecomputeWatch
from . import config, jobs, models, probes

if TYPE_CHECKING:
    from cfgx.translator.gpc.driver_input import GpcInput


def prepare(device: str) -> None:
    if device == "cpu":
        from ..standins import colossalai_gpc as standins

        standins.install()
    else:
        process.keep_kernels()
    process.do_without_nvme()
    trainee.Trainee().model()


def full_size(native: GpcInput) -> tuple[Facts, RealScheduler | None]:
    with process.validation(native):
        job = jobs.load(native)
        process.pretend_world(job.world)
        layers = config.degree(job.config, "pipeline") * (config.chunks(job.config) or 1)
        model = models.NamedModel(
            trainee.current().fitting_model(config.degree(job.config, "tensor"), layers)
        )
        state = job.setup(model)
        engine, size = state.engine, gpc.config.get("BATCH_SIZE")
        pieces = engine.schedule.num_microbatches if engine.uses_pipeline else 1
        if size and engine.uses_pipeline:
            engine.schedule.load_batch(iter([trainee.current().batch([0])["input_ids"].expand(size, -1)]))
    # The optimizer counts backward passes, of which a pipeline makes many for each batch.
    batches = math.ceil(getattr(engine.optimizer, "accumulate_size", 1) / pieces)
    facts = Facts(world=gpc.world_size, data=gpc.data_parallel_size, steps=job.steps, unknown=job.unknown)
    facts.tensor, facts.pipeline = gpc.tensor_parallel_size, gpc.pipeline_parallel_size
    facts.chunks = getattr(engine.schedule, "num_model_chunks", 1)
    facts.accumulation = batches * pieces
    if size:
        facts.micro, facts.global_batch = size // pieces, size * batches * gpc.data_parallel_size
    facts.recompute = job.recompute
    probe = probes.probe(engine, model)
    probe.describe(facts)
    if config.unrunnable_amp(job.stated):
        facts.dtype = "fp16"
    facts.clip_norm = job.clip
    if job.stated.get("clip_grad_norm") and not job.clip and "zero" in job.stated:
        facts.idle.append("optimizer.clip_norm")
    optimizers.describe(facts, probe.inner, _unwrapped(state.scheduler))
    return facts, _schedule(probe.inner, state.scheduler, batches)


def _unwrapped(scheduler: Any) -> Any:
    return scheduler.lr_scheduler if isinstance(scheduler, GradAccumLrSchedulerByStep) else scheduler


def _schedule(optimizer: Any, scheduler: Any, batches: int) -> RealScheduler:
    """The loop steps the scheduler after every batch, and a wrapper lets each n-th call through."""
    every = scheduler.accumulate_size if scheduler is not _unwrapped(scheduler) else batches
    calls = 0

    def advance(steps: int) -> None:
        nonlocal calls
        through, calls = divmod(calls + steps * batches, every)
        clients.advance(_unwrapped(scheduler), through)

    return RealScheduler(lambda: clients.rate(optimizer), advance)


def miniature(run: RankRun) -> None:
    job = jobs.load(run.native, run.mini)
    model = models.NamedModel(run.trainee.model(job.build_model))
    recompute = RecomputeWatch(run.trainee.mlps(model.module))
    run.trainee.hand_over(model.module)
    job.keep_directions_apart()
    state = job.setup(model)
    clients.advance(_unwrapped(state.scheduler), run.mini.first_step - 1)
    tensor_rank = gpc.get_local_rank(ParallelMode.TENSOR)
    probe = probes.probe(state.engine, model)
    probe.forms = model.forms()
    train(run, job.train_step, state, probe, job.batch_size(), tensor_rank)
    run.observed.recompute = recompute.mode
