"""Trains with ColossalAI's legacy engine and config.py. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields this rank's micro-batches: shard `state.data_rank` of `state.data_size`.
"""

from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from colossalai import legacy
from colossalai.accelerator import get_accelerator
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.utils import clip_grad_norm_fp32
from torch.optim.lr_scheduler import LambdaLR

CONFIG = Path(__file__).parent / "config.py"
WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
SEED = 7


def build_optimizer(model):
    config = gpc.config
    return torch.optim.Adagrad(
        model.parameters(),
        lr=config.LEARNING_RATE,
        eps=config.EPS,
        weight_decay=config.WEIGHT_DECAY,
    )


def build_scheduler(optimizer):
    config = gpc.config
    return LambdaLR(optimizer, lambda step: config.learning_rate(step) / config.LEARNING_RATE)


def launch():
    """The engine puts the host in brackets, which Python 3.11.4 and later take only around IPv6."""
    join = dist.init_process_group
    dist.init_process_group = lambda init_method, **options: join(init_method="env://", **options)
    try:
        legacy.launch_from_torch(CONFIG, seed=SEED)
    finally:
        dist.init_process_group = join
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")


def clip_once_a_step(engine, optimizer):
    """The engine would clip every micro-batch, each rank's part alone, and nothing under `zero`."""

    def clip(*_):
        if gpc.config.clip_grad_norm > 0:
            clip_grad_norm_fp32(engine.model.parameters(), gpc.config.clip_grad_norm)

    engine.optimizer.clip_grad_by_norm = lambda limit: None
    optimizer.register_step_pre_hook(clip)


def setup(model):
    """`model` is a causal LM that returns its `loss`."""
    launch()
    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    engine, _, _, _ = legacy.initialize(model, optimizer, train_dataloader=[])
    clip_once_a_step(engine, optimizer)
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
    )


def train_step(state, batches):
    """One optimizer step over this rank's micro-batches. Returns their mean loss."""
    engine, batches = state.engine, iter(batches)
    device, losses = get_accelerator().get_current_device(), []
    engine.zero_grad()
    for _ in range(gpc.config.get("gradient_accumulation", 1)):
        loss = engine(**{name: tensor.to(device) for name, tensor in next(batches).items()})["loss"]
        engine.backward(loss)  # divides by the accumulation count
        engine.step()  # acts after the last micro-batch
        losses.append(loss.detach().float())
    return torch.stack(losses).mean().item()
