"""Trains with ColossalAI's legacy engine and config.py. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields this rank's micro-batches: shard `state.data_rank` of `state.data_size`.
"""

from pathlib import Path
from types import SimpleNamespace

import colossalai
import torch
import torch.distributed as dist
from colossalai import legacy
from colossalai.accelerator import get_accelerator
from colossalai.utils import get_current_device
from transformers.pytorch_utils import Conv1D

from cfgx.codegen.marks import OMIT, inline

from ..batches import label_weights, loss_fn, weighted
from ..constants import SEED, WORLD_SIZE
from ..corrections import keep_rope_in_fp32, run_idle_experts
from ..model import build_model, complete_model
from ..optimizers import build_optimizer, build_scheduler, parameter_groups
from ..pipeline_layers import layers_in_a_row

__all__ = ["build_model", "parameter_groups"]


class When:
    seeded: bool
    is_stock: bool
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
    clips: bool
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
    join = dist.init_process_group
    dist.init_process_group = lambda init_method, **options: join(init_method="env://", **options)
    try:
        package().launch_from_torch(CONFIG, seed=SEED if When.seeded else OMIT)
    finally:
        dist.init_process_group = join
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")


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
        for layer in reversed(list(model.modules())):
            context._post_init_method(layer)


def split_layers(model):
    """Gives each tensor rank its columns of the linear layers. Embeddings and activations stay whole."""
    rank, size = gpc.get_local_rank(ParallelMode.TENSOR), gpc.tensor_parallel_size
    for path, parent in list(model.base_model.named_modules()):
        for name, layer in parent.named_children():
            # A split layer's backward pass needs a sequence, and a pooler gets one token.
            if isinstance(layer, (torch.nn.Linear, Conv1D)) and "pooler" not in (path, name):
                weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
                if size > 1 and len(weight) % size == 0:
                    part = Linear1D_Col(*weight.T.shape, bias=layer.bias is not None, gather_output=True)
                    part.weight.data.copy_(weight.data.chunk(size)[rank])
                    if layer.bias is not None:
                        part.bias.data.copy_(layer.bias.data.chunk(size)[rank])
                    setattr(parent, name, part)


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
    if When.may_tie:
        for p in layers[0].parameters():
            if any(p is other for other in layers[-1].parameters()):  # the head shares the embedding
                ends = PipelineSharedModuleWrapper([0, stages - 1])
                if stage in (0, stages - 1):
                    p.data = p.data.to(own_device())
                    ends.register_parameter(p)
                    # Each of the two copies counts half in the gradient norm.
                    p.is_tensor_parallel, p.num_partitions = True, getattr(p, "num_partitions", 1) / 2
    if When.recomputes:
        if gpc.config.RECOMPUTE:
            layers[1:-1] = [Recomputed(layer) for layer in layers[1:-1]]
    start, end = len(layers) * stage // stages, len(layers) * (stage + 1) // stages
    return torch.nn.Sequential(*layers[start:end])


def clip_once_a_step(engine, optimizer):
    """The engine would clip every micro-batch, each rank's part alone, and nothing under `zero`."""

    def clip(*_):
        if When.counts_as_shards:
            for p in engine.model.parameters():
                if hasattr(p, "colo_attr"):  # its gradient is a shard, so the norm must sum over the ranks
                    p.colo_attr.sharded_data_tensor.is_sharded = True
        if gpc.config.clip_grad_norm > 0:
            clip_grad_norm_fp32(engine.model.parameters(), gpc.config.clip_grad_norm)

    engine.optimizer.clip_grad_by_norm = lambda limit: None
    optimizer.register_step_pre_hook(clip)


def setup(model):
    if When.is_stock and When.piped:
        """`model` is a Transformers model, an nn.Sequential from token ids to logits, or builds either."""
    elif When.is_stock:
        """`model` is a Transformers model that returns its `loss`, or a function that builds one."""
    elif When.piped and (When.sharded or When.splits_tensors):
        """`model` is a function that builds an nn.Sequential from token ids to logits."""
    elif When.piped:
        """`model` is an nn.Sequential from token ids to logits."""
    elif When.sharded or When.splits_tensors:
        """`model` is a function that builds a causal LM that returns its `loss`."""
    else:
        """`model` is a causal LM that returns its `loss`."""
    launch()
    if When.is_stock:
        if callable(model) and not isinstance(model, torch.nn.Module):
            model = model()
        if When.completes_model:
            complete_model(model)
        if When.keeps_rope:
            keep_rope_in_fp32(model, own_device())
        if When.runs_idle_experts:
            run_idle_experts(model)
        if When.sharded:
            shard_layers(model)
        if When.splits_tensors:
            if hasattr(model, "config"):
                split_layers(model)
        if When.piped:
            if hasattr(model, "config"):
                model = layers_in_a_row(model)
    elif When.sharded:
        model = build_sharded(model)
    elif When.splits_tensors:
        model = model()
    if When.piped:
        model = own_stage(model)
    elif When.recomputes:
        if gpc.config.RECOMPUTE:
            model.gradient_checkpointing_enable()
    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    # Under accumulation, initialize asks for the length of a loader.
    if When.accumulates and not When.piped:
        engine, _, _, _ = package().initialize(model, optimizer, train_dataloader=[])
    else:
        engine, _, _, _ = package().initialize(model, optimizer, loss_fn if When.piped else OMIT)
    if When.clips:
        clip_once_a_step(engine, optimizer)
    if When.legacy:
        # A step that overflows is skipped, and does not move the schedule.
        optimizer.register_step_post_hook(lambda *_: scheduler.step())
    engine.train()
    return SimpleNamespace(
        model=engine.model,
        engine=engine,
        optimizer=engine.optimizer,
        scheduler=scheduler,
        data_rank=gpc.get_local_rank(ParallelMode.DATA),
        data_size=gpc.data_parallel_size,
        steps=0 if When.ramped else OMIT,
    )


def train_step(state, batches):
    if When.piped:
        """One optimizer step over this rank's micro-batches. Returns their mean loss, on the last stage."""
    else:
        """One optimizer step over this rank's micro-batches. Returns their mean loss."""
    engine, batches = state.engine, iter(batches)
    if When.ramped:
        count = gpc.config.global_batch(state.steps) // (micro_batch() * state.data_size)
        state.steps += 1
        if When.piped:
            engine.schedule.num_microbatches = count
        else:
            for counter in (engine.optimizer, *engine._gradient_handlers):
                counter.accumulate_size = count
    if When.piped:
        drawn = [next(batches) for _ in range(passes(count))]
        whole = tuple(torch.cat([batch[name] for batch in drawn]) for name in ("input_ids", "labels"))
        engine.zero_grad()
        _, _, loss = engine.execute_schedule(iter([whole]), return_output_label=False)
        engine.step()
    else:
        device, losses = own_device(), []
        if When.weighs_labels:
            drawn = [next(batches) for _ in range(passes(count))]
            batches, weights = iter(drawn), iter(label_weights(drawn, device))
        engine.zero_grad()
        for _ in range(passes(count)):
            loss = weighted(next_loss(engine, batches, device), weights)
            engine.backward(loss)  # divides by the accumulation count
            engine.step()  # acts after the last micro-batch
            losses.append(loss.detach().float())
    if not When.legacy:
        state.scheduler.step()
    if When.piped:
        return None if loss is None else loss.item()
    else:
        return torch.stack(losses).mean().item()


@inline
def micro_batch():
    return gpc.config.BATCH_SIZE // gpc.config.NUM_MICRO_BATCHES if When.piped else gpc.config.BATCH_SIZE


@inline
def passes(count):
    """The micro-batches in this step."""
    if When.ramped:
        return count
    return gpc.config.NUM_MICRO_BATCHES if When.piped else gpc.config.get("gradient_accumulation", 1)


@inline
def next_loss(engine, batches, device):
    return engine(**{name: tensor.to(device) for name, tensor in next(batches).items()})["loss"]
