"""The driver for ColossalAI's Booster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.shardformer.layer import GPT2FusedLinearConv1D_Col
from colossalai.shardformer.policies.auto_policy import get_autopolicy

from .. import clients, trainee
from ..colossalai_shared import optimizers, process
from ..colossalai_shared.probe import AutocastWatch, train
from ..protocol import CannotRun, Facts, RealScheduler
from ..recording import RankRun, RecomputeWatch
from . import jobs, plugins, probes
from .trial import try_a_step

if TYPE_CHECKING:
    from cfgx.translator.colossalai.driver_input import BoosterInput


def prepare(device: str) -> None:
    if device == "cpu":
        from ..standins import colossalai as standins

        standins.install()
    else:
        process.keep_kernels()
    process.do_without_nvme()
    get_autopolicy(trainee.Trainee().model())  # imports the Llama policy once for all ranks


def full_size(native: BoosterInput) -> tuple[Facts, RealScheduler | None]:
    with process.validation(native):
        job = jobs.load(native)
        process.pretend_world(job.world)
        model = trainee.current().fitting_model(job.tensor, job.stages * job.chunks, job.experts)
        names, autocast = _names(model), AutocastWatch(trainee.current().head(model))
        state = job.setup(model)
        trial = try_a_step(job, state)
    plugin, probe = state.booster.plugin, probes.probe(state.optimizer, names, autocast)
    facts = Facts(world=dist.get_world_size(), data=plugins.data_place(plugin)[1], steps=job.steps)
    facts.tensor, facts.pipeline = getattr(plugin, "tp_size", 1), getattr(plugin, "pp_size", 1)
    facts.micro, facts.accumulation = trial.micro, trial.accumulation
    if facts.micro and facts.accumulation:
        facts.global_batch = facts.micro * facts.accumulation * state.data_size
    if facts.pipeline > 1:
        facts.chunks = plugin.stage_manager.num_model_chunks
    if job.knows_recompute:
        facts.recompute = "full" if model.is_gradient_checkpointing else "none"
    probe.describe(facts)
    if "optimizer.clip_norm" in facts.idle and native.get("withheld"):
        raise CannotRun("Gemini clips this job only through a hook, which its module adds under --execute")
    if not probe.has_masters and trial.clip != 0:
        facts.clip_norm = min(filter(None, (trial.clip, facts.clip_norm)), default=None)
    if getattr(plugin, "cpu_offload", False) and not facts.stage:
        facts.idle.append("offload.optimizer")
    facts.unknown = job.unknown
    optimizers.describe(facts, probe.inner, state.scheduler)
    return facts, clients.schedule(probe.inner, state.scheduler, trial.scheduler_calls)


def miniature(run: RankRun) -> None:
    job = jobs.load(run.native, run.mini)
    model = run.trainee.model(job.build_model)
    names, recompute = _names(model), RecomputeWatch(run.trainee.mlps(model))
    autocast = AutocastWatch(run.trainee.head(model))
    with run.trainee.handing_over(model, (Booster, "boost")):
        state = job.setup(model)
    plugin = state.booster.plugin
    if plugin is None and run.mini.world > 1:
        raise CannotRun("a Booster without a plugin trains each rank on its own")
    clients.advance(state.scheduler, (run.mini.first_step - 1) * job.calls_per_step)
    probe = probes.probe(state.optimizer, names, autocast)
    probe.forms = {
        names[id(parameter)]: "fused"
        for layer in model.modules()
        if isinstance(layer, GPT2FusedLinearConv1D_Col) and len(layer.split_sizes) == 3
        for parameter in layer.parameters()
    }
    if run.mini.dtype == "fp32" and run.facts and "optimizer.clip_norm" in run.facts.idle:
        state.optimizer.max_norm = 0.0  # the plugin that stands in for Gemini must not clip where it does not
    train(run, job.train_step, state, probe, job.batch_size, plugins.tensor_rank(plugin))
    run.observed.recompute = recompute.mode


def _names(model: Any) -> dict[int, str]:
    return {id(parameter): name for parameter, name in trainee.current().names(model).items()}
