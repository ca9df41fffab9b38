"""Trains with ColossalAI's legacy engine and config.py. Start it with torchrun.

Call `state = setup(build_model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields this rank's micro-batches: shard `state.data_rank` of `state.data_size`.
"""

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import colossalai
import torch
import torch.distributed as dist
from colossalai import legacy
from colossalai.accelerator import get_accelerator
from colossalai.lazy import LazyInitContext
from colossalai.utils import get_current_device
from transformers.pytorch_utils import Conv1D

from cfgx.codegen.marks import OMIT, inline

from ..batches import label_weights, next_tokens, token_loss, weighted
from ..colossalai_shared import build_lazily, check_release, first_seed, make_ranks_equal, seed_own_stream
from ..constants import SEED, WORLD_SIZE
from ..corrections import keep_rope_in_fp32, run_idle_experts
from ..engine_state import load_state, save_state
from ..model import build_model, complete_model
from ..optimizers import build_optimizer, build_scheduler, parameter_groups
from ..pipeline_layers import layers_in_a_row

__all__ = ["build_model", "load_state", "parameter_groups", "save_state"]


class When:
    seeded: bool
    is_stock: bool
    builds_lazily: bool
    maps_weights: bool
    completes_model: bool
    keeps_rope: bool
    runs_idle_experts: bool
    sharded: bool
    shards_in_bf16: bool
    attaches_shapes: bool
    splits_tensors: bool
    piped: bool
    may_tie: bool
    recomputes: bool
    accumulates: bool
    ramped: bool
    weighs_labels: bool
    may_overflow: bool
    norm_source: Literal["hook", "step", "none"]
    counts_as_shards: bool
    # The target's release
    legacy: bool
    zero_in_subpackage: bool
    has_accelerator: bool


if When.legacy:
    from colossalai.legacy.context import ParallelMode
    from colossalai.legacy.core import global_context as gpc
    from colossalai.legacy.nn import Linear1D_Col
    from colossalai.legacy.nn.layer.wrapper import PipelineSharedModuleWrapper
    from colossalai.legacy.utils import clip_grad_norm_fp32
    from colossalai.legacy.utils.activation_checkpoint import checkpoint
    from colossalai.legacy.zero.init_ctx import ZeroInitContext
else:
    from colossalai.context import ParallelMode
    from colossalai.core import global_context as gpc
    from colossalai.nn import Linear1D_Col
    from colossalai.nn.layer.wrapper import PipelineSharedModuleWrapper
    from colossalai.utils import clip_grad_norm_fp32
    from colossalai.utils.activation_checkpoint import checkpoint

    if When.zero_in_subpackage:
        from colossalai.zero.legacy.init_ctx import ZeroInitContext
    else:
        from colossalai.zero.init_ctx import ZeroInitContext

CONFIG = Path(__file__).parent / "config.py"


@inline
def package():
    return legacy if When.legacy else colossalai


@inline
def own_device():
    return get_accelerator().get_current_device() if When.has_accelerator else get_current_device()


def launch():
    """The engine puts the host in brackets, which Python 3.11.4 and later take only around IPv6."""
    check_release("launch")
    join = dist.init_process_group
    dist.init_process_group = lambda init_method, **options: join(init_method="env://", **options)
    try:
        package().launch_from_torch(CONFIG, seed=SEED if When.seeded else OMIT)
    finally:
        dist.init_process_group = join


def start():
    """Joins the other ranks. A second call does nothing."""
    if not dist.is_initialized():
        launch()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")


def batch_sizes(step):
    """The micro batch and the global batch of the optimizer step that follows `step` finished ones."""
    if When.ramped:
        return micro_batch(), gpc.config.global_batch(step)
    else:
        micro = micro_batch()
        return micro, micro * passes(None) * gpc.data_parallel_size


def build_sharded(build):
    """`zero` shards each layer as it is built."""
    if "zero" not in gpc.config:
        return build()
    strategy = gpc.config.zero.model_config.shard_strategy
    device, shard = own_device(), gpc.config.SHARD_PARAMETERS
    with sharding_context(device, strategy, shard):
        model = build()
    if When.attaches_shapes:
        for p in model.parameters():  # a sharded parameter has lost its shape
            p.whole = torch.empty(p.colo_attr.sharded_data_tensor.origin_shape, device="meta")
    return model


def shard_layers(model):
    """`zero` would shard each layer as it is built, before Transformers has initialized it."""
    if "zero" not in gpc.config:
        return
    if When.attaches_shapes:
        for p in model.parameters():  # a sharded parameter loses its shape
            p.whole = torch.empty(p.shape, device="meta")
    strategy = gpc.config.zero.model_config.shard_strategy
    device, shard = own_device(), gpc.config.SHARD_PARAMETERS
    context = sharding_context(device, strategy, shard)
    with context:
        if When.builds_lazily:
            # The context has just put in its own seed, and a fan-in that refuses a weight not yet drawn.
            torch.manual_seed(first_seed())
            torch.nn.init._calculate_fan_in_and_fan_out = context.nn_fanin_fanout
        for layer in reversed(list(model.modules())):
            if When.builds_lazily:
                LazyInitContext.materialize(layer)
            context._post_init_method(layer)


def split_layers(model, held):
    """Gives each tensor rank its columns of the linear layers. Embeddings and activations stay whole."""
    rank, size = gpc.get_local_rank(ParallelMode.TENSOR), gpc.tensor_parallel_size
    held = set(held.modules())
    for path, parent in [(path, each) for path, each in model.base_model.named_modules() if each in held]:
        for name, layer in parent.named_children():
            # A split layer's backward pass needs a sequence, and a pooler gets one token.
            if isinstance(layer, (torch.nn.Linear, Conv1D)) and "pooler" not in (path, name):
                if When.builds_lazily:
                    LazyInitContext.materialize(layer)
                weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
                if size > 1 and len(weight) % size == 0:
                    part = Linear1D_Col(*weight.T.shape, bias=layer.bias is not None, gather_output=True)
                    part.weight.data.copy_(weight.data.chunk(size)[rank])
                    if layer.bias is not None:
                        part.bias.data.copy_(layer.bias.data.chunk(size)[rank])
                    setattr(parent, name, part)
                    layer.weight = None


@inline
def sharding_context(device, strategy, shard):
    if When.shards_in_bf16:
        return ZeroInitContext(target_device=device, shard_strategy=strategy, shard_param=shard, bf16=True)
    return ZeroInitContext(target_device=device, shard_strategy=strategy, shard_param=shard)


class Recomputed(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, hidden):
        return checkpoint(self.layer, False, hidden)


def own_stage(model):
    """This rank's share of the layers."""
    layers, stages = list(model), gpc.pipeline_parallel_size
    stage = gpc.get_local_rank(ParallelMode.PIPELINE)
    if When.builds_lazily:
        torch.manual_seed(first_seed() + 1 + dist.get_world_size() + stage)  # it draws only its own layers
    if When.may_tie:
        for p in layers[0].parameters():
            if any(p is other for other in layers[-1].parameters()):  # the head shares the embedding
                ends = PipelineSharedModuleWrapper([0, stages - 1])
                if stage in (0, stages - 1):
                    if When.builds_lazily:
                        LazyInitContext.materialize(layers[0])
                    p.data = p.data.to(own_device())
                    ends.register_parameter(p)
                    # Each of the two copies counts half in the gradient norm.
                    p.is_tensor_parallel, p.num_partitions = True, getattr(p, "num_partitions", 1) / 2
    if When.recomputes:
        if gpc.config.RECOMPUTE:
            layers[1:-1] = [Recomputed(layer) for layer in layers[1:-1]]
    first, end = len(layers) * stage // stages, len(layers) * (stage + 1) // stages
    return torch.nn.Sequential(*layers[first:end])


def clip_once_a_step(state, optimizer):
    """The engine would clip every micro-batch, each rank's part alone, and nothing under `zero`."""
    check_release("clip_once_a_step")

    def clip(*_):
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        if When.counts_as_shards:
            for p in parameters:
                if hasattr(p, "colo_attr"):  # its gradient is a shard, so the norm must sum over the ranks
                    p.colo_attr.sharded_data_tensor.is_sharded = True
        state.grad_norm = clip_grad_norm_fp32(parameters, gpc.config.clip_grad_norm or math.inf)

    state.engine.optimizer.clip_grad_by_norm = lambda limit: None
    optimizer.register_step_pre_hook(clip)


def setup(model):
    if When.is_stock and When.piped:
        """`model` is a Transformers model, an nn.Sequential from token ids to logits, or builds either."""
    elif When.is_stock:
        """`model` is a Transformers model that returns its `loss`, or a function that builds one."""
    elif When.piped and (When.sharded or When.splits_tensors):
        """`model` is a function that builds an nn.Sequential from token ids to logits."""
    elif When.piped:
        """`model` is an nn.Sequential from token ids to logits, or a function that builds one."""
    elif When.sharded or When.splits_tensors:
        """`model` is a function that builds a causal LM that returns its `loss`."""
    else:
        """`model` is a causal LM that returns its `loss`, or a function that builds one."""
    start()
    torch.manual_seed(first_seed())
    if When.sharded and not When.is_stock:
        model = build_sharded(model)
    elif When.splits_tensors and not When.is_stock:
        model = model()
    else:
        if isinstance(model, torch.nn.Module):
            make_ranks_equal(model, own_device())
        else:
            if When.builds_lazily:
                model = build_lazily(model, own_device() if When.sharded else "cpu")
            else:
                model = model()
    if When.is_stock:
        if When.maps_weights:
            if "zero" not in gpc.config and "fp16" not in gpc.config:  # each of them casts by itself
                model.float()
        if When.completes_model:
            complete_model(model)
        if When.keeps_rope:
            keep_rope_in_fp32(model, own_device())
        if When.runs_idle_experts:
            run_idle_experts(model)
        if When.sharded:
            shard_layers(model)
    if When.piped and When.is_stock:
        if When.splits_tensors:
            whole = model
        model = own_stage(layers_in_a_row(model) if hasattr(model, "config") else model)
        if When.splits_tensors:
            if hasattr(whole, "config"):
                split_layers(whole, model)
    elif When.piped:
        model = own_stage(model)
    else:
        if When.is_stock and When.splits_tensors:
            if hasattr(model, "config"):
                split_layers(model, model)
        if When.recomputes:
            if gpc.config.RECOMPUTE:
                model.gradient_checkpointing_enable()
    if When.builds_lazily:
        LazyInitContext.materialize(model)
    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    # Under accumulation, initialize asks for the length of a loader.
    if When.accumulates and not When.piped:
        engine, _, _, _ = package().initialize(model, optimizer, train_dataloader=[])
    else:
        engine, _, _, _ = package().initialize(model, optimizer, token_loss if When.piped else OMIT)
    state = SimpleNamespace(
        model=engine.model,
        engine=engine,
        optimizer=engine.optimizer,
        scheduler=scheduler,
        data_rank=gpc.get_local_rank(ParallelMode.DATA),
        data_size=gpc.data_parallel_size,
        grad_norm=math.nan,
        steps=0 if When.ramped else OMIT,
    )
    if When.norm_source == "hook":
        clip_once_a_step(state, optimizer)
    if When.legacy:
        # A step that overflows is skipped, and does not move the schedule.
        optimizer.register_step_post_hook(lambda *_: scheduler.step())
    engine.train()
    if When.piped:
        stage = gpc.get_local_rank(ParallelMode.PIPELINE)
        seed_own_stream(state.data_rank, stage, gpc.pipeline_parallel_size)
    else:
        seed_own_stream(state.data_rank)
    return state


def micro_loss(engine, batch):
    device = own_device()
    return engine(**{name: tensor.to(device) for name, tensor in batch.items()})["loss"]


def run_pipeline(engine, drawn, forward_only):
    """The mean loss of these micro-batches, on the last stage."""
    tokens = torch.cat([batch["input_ids"] for batch in drawn])
    targets = torch.cat([next_tokens(batch) for batch in drawn])
    engine.schedule.num_microbatches = len(drawn)
    _, _, loss = engine.execute_schedule(
        iter([(tokens, targets)]), forward_only=forward_only, return_output_label=False
    )
    return None if loss is None else loss.item()


def train_step(state, batches):
    if When.piped:
        """One optimizer step over this rank's micro-batches. Returns their mean loss, on the last stage."""
    else:
        """One optimizer step over this rank's micro-batches. Returns their mean loss."""
    engine, batches = state.engine, iter(batches)
    if When.ramped:
        count = gpc.config.global_batch(state.steps) // (micro_batch() * state.data_size)
        state.steps += 1
        if not When.piped:
            for counter in (engine.optimizer, *engine._gradient_handlers):
                counter.accumulate_size = count
    if When.norm_source != "none" and When.may_overflow:
        state.grad_norm = math.inf  # a step that overflows leaves it as it is
    engine.zero_grad()
    if When.piped:
        drawn = [next(batches) for _ in range(passes(count))]
        loss = run_pipeline(engine, drawn, forward_only=False)
        if When.norm_source == "step":
            outcome = engine.step()
        else:
            engine.step()
    else:
        losses = []
        if When.weighs_labels:
            drawn = [next(batches) for _ in range(passes(count))]
            batches, weights = iter(drawn), iter(label_weights(drawn, own_device()))
        for _ in range(passes(count)):
            loss = weighted(micro_loss(engine, next(batches)), weights)
            engine.backward(loss)  # divides by the accumulation count
            if When.norm_source == "step":
                outcome = engine.step()  # acts after the last micro-batch
            else:
                engine.step()  # acts after the last micro-batch
            losses.append(loss.detach().float())
    if When.norm_source == "step":
        if outcome and outcome[1] is not None:
            state.grad_norm = outcome[1]
    if not When.legacy:
        state.scheduler.step()
    return loss if When.piped else torch.stack(losses).mean().item()


@torch.no_grad()
def eval_step(state, batches, count):
    if When.piped:
        """The mean loss of `count` micro-batches, on the last stage. Nothing is trained."""
    else:
        """This rank's mean loss over `count` micro-batches. Nothing is trained."""
    engine = state.engine
    engine.eval()
    if When.piped:
        loss = run_pipeline(engine, [next(batches) for _ in range(count)], forward_only=True)
    else:
        if When.weighs_labels:
            drawn = [next(batches) for _ in range(count)]
            batches, weights = iter(drawn), iter(label_weights(drawn, own_device()))
        losses = [weighted(micro_loss(engine, next(batches)), weights) for _ in range(count)]
        loss = torch.stack(losses).float().mean().item()
    engine.train()
    return loss


@inline
def micro_batch():
    return gpc.config.BATCH_SIZE // gpc.config.NUM_MICRO_BATCHES if When.piped else gpc.config.BATCH_SIZE


@inline
def passes(count):
    """The micro-batches in this step."""
    if When.ramped:
        return count
    return gpc.config.NUM_MICRO_BATCHES if When.piped else gpc.config.get("gradient_accumulation", 1)
