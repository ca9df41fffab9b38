"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
import math
import warnings
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule
from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology
from deepspeed.runtime.utils import clip_grad_norm_
from transformers.integrations import HfDeepSpeedConfig

from cfgx.codegen.marks import OMIT, inline

from ..batches import full_batches, global_batch, label_weights, next_tokens, token_loss, weighted
from ..constants import CLIP_NORM, PIPELINE_PARALLEL, RECOMPUTE, SEED, TENSOR_PARALLEL, WORLD_SIZE
from ..converted_engine import load_into_engine
from ..corrections import run_idle_experts
from ..curve import learning_rate
from ..model import build_model, complete_model
from ..optimizers import build_optimizer, build_scheduler, parameter_groups, parameters
from ..pipeline_layers import as_layers, document_marks
from ..sharded_weights import draw_once_split, draw_shards, lazy_layers, scale_again, without_matrices

__all__ = ["LEARNING_RATE", "build_model", "full_batches", "learning_rate", "parameter_groups"]


class When:
    seeded: bool
    sets_clipping: bool
    recomputes: bool
    completes_model: bool
    scales_weights: bool
    draws_weights: bool
    """`build_model` makes a Transformers model with new weights."""
    maps_weights: bool
    runs_idle_experts: bool
    sharded: bool
    piped: bool
    cuts_model: bool
    splits_tensors: bool
    splits_lazily: bool
    packed: bool
    measures_norm: bool
    """No optimizer of DeepSpeed's wraps the job's, and only those keep the gradient norm."""
    scales_by_torch: bool
    builds_optimizer: bool
    builds_scheduler: bool
    has_scheduler: bool
    ramped: bool
    weighs_labels: bool


CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())
LEARNING_RATE = CONFIG["optimizer"]["params"]["lr"]


@inline
def seed():
    return SEED if When.seeded else 0


@inline
def is_builder(model):
    return callable(model) and not isinstance(model, torch.nn.Module)


@inline
def data_ranks():
    if When.piped and When.splits_tensors:
        return WORLD_SIZE // (PIPELINE_PARALLEL * TENSOR_PARALLEL)
    if When.piped:
        return WORLD_SIZE // PIPELINE_PARALLEL
    if When.splits_tensors:
        return WORLD_SIZE // CONFIG["tensor_parallel"]["autotp_size"]
    return WORLD_SIZE


@inline
def whole_layers(model):
    if When.packed:
        return as_layers(model)
    return as_layers(model) if hasattr(model, "config") else list(model)


@inline
def last_stage_loss():
    return marked_loss if When.packed else token_loss


def marked_loss(pair, targets):
    return token_loss(pair[0], targets)


def start():
    """Joins the other ranks. It may be called again."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")


def batch_sizes(step):
    """The micro-batch and the global batch of the optimizer step that follows `step` finished ones."""
    micro = CONFIG["train_micro_batch_size_per_gpu"]
    if When.ramped:
        return micro, global_batch(step)
    else:
        replicas = data_ranks()
        return micro, micro * CONFIG["gradient_accumulation_steps"] * replicas


def build_sharded(build):
    """Under ZeRO-3 each layer is partitioned as soon as it exists."""
    shown = HfDeepSpeedConfig(CONFIG)  # while it lives, Transformers loads weights into the partitions
    with deepspeed.zero.Init(config_dict_or_path=CONFIG, enabled=shown.is_zero3()):
        model = build()
    if When.draws_weights:
        if build is build_model:
            draw_shards(model)
    return model


def make_equal(model):
    """DeepSpeed copies weights only between data-parallel ranks, and tensor ranks share some too."""
    for weight in model.parameters():
        copy = weight.data.to(deepspeed.get_accelerator().current_device_name())
        dist.broadcast(copy, 0)
        weight.data.copy_(copy)


def gradient_norm(engine):
    """Without ZeRO the engine keeps no gradient norm. Call it just before an update."""
    if When.piped:
        own = [p.grad for p in engine.module.parameters() if p.grad is not None and not p.ds_pipe_replicated]
        square = sum((grad.norm() ** 2 for grad in own), torch.zeros((), device=engine.device))
        dist.all_reduce(square)
        return (square * PIPELINE_PARALLEL / WORLD_SIZE).sqrt()
    elif When.scales_by_torch:
        norm = clip_grad_norm_(engine.module.parameters(), math.inf, mpu=engine.mpu)
        scaler = engine.torch_autocast_z0_gradscaler  # None once ds_config.json has autocast off
        return norm / scaler.get_scale() if scaler else norm
    else:
        return clip_grad_norm_(engine.module.parameters(), math.inf, mpu=engine.mpu)


def setup(model):
    if When.piped and When.packed:
        """`model` is a Transformers model, or builds one."""
    elif When.piped and When.cuts_model:
        """`model` is a Transformers model or an nn.Sequential from token ids to logits, or builds one."""
    elif When.piped:
        """`model` is a sequence of layers or LayerSpecs from token ids to logits, or builds one."""
    else:
        """`model` returns an object with a `loss`, as Hugging Face models do, or builds such a model."""
    start()
    torch.manual_seed(seed())
    if When.piped and When.cuts_model and When.draws_weights:
        is_lazy = model is build_model
        if is_builder(model):
            model = without_matrices(model) if is_lazy else model()
    elif When.splits_lazily:
        if is_builder(model):
            model = draw_once_split(model, seed()) if model is build_model else model()
        else:
            make_equal(model)
    elif When.splits_tensors and not When.piped:
        if is_builder(model):
            model = build_sharded(model) if When.sharded else model()
        else:
            make_equal(model)
    else:
        if is_builder(model):
            model = build_sharded(model) if When.sharded else model()
    if When.sets_clipping:
        CONFIG["gradient_clipping"] = CLIP_NORM
    if When.completes_model:
        complete_model(model)
    if When.runs_idle_experts:
        run_idle_experts(model)
    if When.piped and When.cuts_model and When.draws_weights:
        if is_lazy:  # to share the layers out by their parameters, DeepSpeed would build them all
            layers, method = lazy_layers(model, seed()), "type:Block"
        else:
            layers, method = whole_layers(model), "parameters"
        stage = PipelineModule(layers, PIPELINE_PARALLEL, loss_fn=last_stage_loss(), partition_method=method)
        if When.scales_weights:
            if is_lazy:
                scale_again(model)
        model = stage
    elif When.piped and When.cuts_model:
        layers = whole_layers(model)
        model = PipelineModule(layers, num_stages=PIPELINE_PARALLEL, loss_fn=last_stage_loss())
        if When.maps_weights:
            model.float()  # the other stages' weights stay in their file
    elif When.piped and When.splits_tensors:
        topology = PipeModelDataParallelTopology(PIPELINE_PARALLEL, TENSOR_PARALLEL, data_ranks())
        model = PipelineModule(list(model), topology=topology, loss_fn=token_loss)
    elif When.piped:
        model = PipelineModule(list(model), num_stages=PIPELINE_PARALLEL, loss_fn=token_loss)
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
    if When.splits_lazily:
        if "set_deepspeed_parallelism" in vars(model):
            raise RuntimeError(f"DeepSpeed {deepspeed.__version__} drew no weights: pass a built model")
    engine.train()
    state = SimpleNamespace(
        model=engine,
        engine=engine,
        optimizer=optimizer,
        scheduler=scheduler,
        data_rank=dist.get_rank(engine.data_parallel_group),
        data_size=dist.get_world_size(engine.data_parallel_group),
        grad_norm=None,
    )
    if When.piped and When.measures_norm:
        if optimizer is engine.basic_optimizer:
            optimizer.register_step_pre_hook(lambda *_: setattr(state, "grad_norm", gradient_norm(engine)))
    if When.piped:
        # Each stage of each replica draws dropout masks of its own.
        torch.manual_seed(seed() + 1000 * (1 + engine.stage_id) + state.data_rank)
    else:
        torch.manual_seed(seed() + 1000 + state.data_rank)  # each replica draws its own dropout masks
    return state


def inputs_and_targets(batch):
    if When.packed:
        return (batch["input_ids"], document_marks(batch)), next_tokens(batch)
    else:
        return batch["input_ids"], next_tokens(batch)


def on_device(batch, engine):
    return {name: tensor.to(engine.device) for name, tensor in batch.items()}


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
            engine.module.loss_fn = lambda out, targets: weighted(last_stage_loss()(out, targets), weights)
        loss = engine.train_batch(map(inputs_and_targets, drawn))
    else:
        if When.weighs_labels:
            drawn = [next(batches) for _ in range(engine.gradient_accumulation_steps())]
            batches, weights = iter(drawn), iter(label_weights(drawn, engine.device))
        losses = []
        for _ in range(engine.gradient_accumulation_steps()):
            loss = weighted(engine(**on_device(next(batches), engine)).loss, weights)
            engine.backward(loss)  # divides by the accumulation count
            if When.measures_norm:
                if engine.is_gradient_accumulation_boundary() and state.optimizer is engine.basic_optimizer:
                    state.grad_norm = gradient_norm(engine)
            engine.step()  # after the last micro-batch: clips, updates, zeroes, steps the scheduler
            losses.append(loss.detach())
        loss = torch.stack(losses).mean()
    if When.measures_norm:
        state.grad_norm = engine.get_global_grad_norm() or state.grad_norm
    else:
        state.grad_norm = engine.get_global_grad_norm()
    return loss.item()


@torch.no_grad()
def eval_step(state, batches, count):
    """The mean loss over `count` of this rank's micro-batches."""
    engine, drawn = state.engine, list(islice(batches, count))
    if When.piped:
        if When.weighs_labels:
            engine.module.loss_fn = last_stage_loss()
        return engine.eval_batch(map(inputs_and_targets, drawn), num_micro_batches=count).item()
    else:
        engine.eval()
        losses = [engine(**on_device(batch, engine)).loss for batch in drawn]
        engine.train()
        return torch.stack(losses).mean().item()


def save_state(state, folder):
    if When.scales_by_torch:
        scaler = state.engine.torch_autocast_z0_gradscaler  # the engine does not save it
        state.engine.save_checkpoint(str(folder), client_state={"scaler": scaler.state_dict()})
    else:
        state.engine.save_checkpoint(str(folder))


def load_state(state, folder):
    if When.scales_by_torch:
        path, saved = state.engine.load_checkpoint(str(folder))
    else:
        path, _ = state.engine.load_checkpoint(str(folder))
    if path is None:
        raise RuntimeError(f"{folder} holds no DeepSpeed checkpoint")
    if When.scales_by_torch:
        state.engine.torch_autocast_z0_gradscaler.load_state_dict(saved["scaler"])


def load_converted(state, folder, progress):
    """Continues the run of a converted checkpoint. `progress` is its progress.json."""
    if When.has_scheduler:
        done = progress["step"] if progress["schedule_step"] is None else progress["schedule_step"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch expects the optimizer to step first
            for _ in range(done or 0):
                state.scheduler.step()
    load_into_engine(state.engine, folder)
    if When.scales_by_torch:
        scaler, saved = state.engine.torch_autocast_z0_gradscaler, progress["loss_scale"]
        if scaler and saved:
            position = {"scale": saved["scale"], "_growth_tracker": saved["good_steps"] or 0}
            scaler.load_state_dict(scaler.state_dict() | position)
