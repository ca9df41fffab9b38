"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule
from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology

from cfgx.codegen.marks import OMIT

from ..batches import full_batches, global_batch, label_weights, loss_fn, weighted
from ..constants import CLIP_NORM, PIPELINE_PARALLEL, RECOMPUTE, SEED, TENSOR_PARALLEL, WORLD_SIZE
from ..corrections import run_idle_experts
from ..curve import learning_rate
from ..model import build_model, complete_model
from ..optimizers import build_optimizer, build_scheduler, parameter_groups, parameters
from ..pipeline_layers import as_layers

__all__ = ["LEARNING_RATE", "build_model", "full_batches", "learning_rate", "parameter_groups"]


class When:
    seeded: bool
    sets_clipping: bool
    recomputes: bool
    completes_model: bool
    runs_idle_experts: bool
    piped: bool
    cuts_model: bool
    splits_tensors: bool
    builds_optimizer: bool
    builds_scheduler: bool
    ramped: bool
    weighs_labels: bool


CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())
LEARNING_RATE = CONFIG["optimizer"]["params"]["lr"]


def setup(model):
    if When.piped and When.cuts_model:
        """`model` is a Transformers model, or an nn.Sequential from token ids to logits."""
    elif When.piped:
        """`model` is an nn.Sequential from token ids to logits."""
    else:
        """`model` returns an object with a `loss`, as Hugging Face models do."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    if When.seeded:
        torch.manual_seed(SEED)
    if When.sets_clipping:
        CONFIG["gradient_clipping"] = CLIP_NORM
    if When.completes_model:
        complete_model(model)
    if When.runs_idle_experts:
        run_idle_experts(model)
    if When.piped and When.cuts_model:
        layers = as_layers(model) if hasattr(model, "config") else list(model)
        model = PipelineModule(layers, num_stages=PIPELINE_PARALLEL, loss_fn=loss_fn)
    elif When.piped and When.splits_tensors:
        replicas = WORLD_SIZE // (PIPELINE_PARALLEL * TENSOR_PARALLEL)
        topology = PipeModelDataParallelTopology(PIPELINE_PARALLEL, TENSOR_PARALLEL, replicas)
        model = PipelineModule(list(model), topology=topology, loss_fn=loss_fn)
    elif When.piped:
        model = PipelineModule(list(model), num_stages=PIPELINE_PARALLEL, loss_fn=loss_fn)
    elif When.recomputes:
        if RECOMPUTE:
            model.gradient_checkpointing_enable()
    engine, optimizer, _, scheduler = deepspeed.initialize(
        model=model,
        model_parameters=parameters(model) if not When.builds_optimizer else OMIT,
        optimizer=build_optimizer(model) if When.builds_optimizer else OMIT,
        lr_scheduler=build_scheduler if When.builds_scheduler else OMIT,
        config=CONFIG,
    )
    return SimpleNamespace(
        model=engine,
        engine=engine,
        optimizer=optimizer,
        scheduler=scheduler,
        data_rank=dist.get_rank(engine.data_parallel_group),
        data_size=dist.get_world_size(engine.data_parallel_group),
    )


def train_step(state, batches):
    """One optimizer step over this rank's micro-batches. Returns their mean loss."""
    engine, batches = state.engine, iter(batches)
    if When.ramped:
        engine.set_train_batch_size(global_batch(engine.global_steps))
        engine.micro_steps = 0  # the engine updates whenever this count divides by the accumulation
    if When.piped:
        drawn = [next(batches) for _ in range(engine.gradient_accumulation_steps())]
        if When.weighs_labels:
            weights = iter(label_weights(drawn, engine.device))
            engine.module.loss_fn = lambda logits, labels: weighted(loss_fn(logits, labels), weights)
        return engine.train_batch((batch["input_ids"], batch["labels"]) for batch in drawn).item()
    else:
        if When.weighs_labels:
            drawn = [next(batches) for _ in range(engine.gradient_accumulation_steps())]
            batches, weights = iter(drawn), iter(label_weights(drawn, engine.device))
        losses = []
        for _ in range(engine.gradient_accumulation_steps()):
            batch = {name: tensor.to(engine.device) for name, tensor in next(batches).items()}
            loss = weighted(engine(**batch).loss, weights)
            engine.backward(loss)  # divides by the accumulation count
            engine.step()  # after the last micro-batch: clips, updates, zeroes, steps the scheduler
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()
