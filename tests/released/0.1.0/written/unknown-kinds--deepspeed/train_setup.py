"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist

CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 100  # how often to call train_step
SEED = 1234
CLIP_NORM = float(os.environ["CLIP_NORM"])  # Required: nothing sets $CLIP

LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.01


def build_optimizer(model):
    # Required: nothing sets $OPTIMIZER
    raise NotImplementedError("return the source's optimizer")


def build_scheduler(optimizer):
    # Required: nothing sets $STYLE
    raise NotImplementedError("return a scheduler to step once for each optimizer step")


def setup(model):
    """`model` returns an object with a `loss`, as Hugging Face models do."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    torch.manual_seed(SEED)
    CONFIG["gradient_clipping"] = CLIP_NORM
    engine, optimizer, _, scheduler = deepspeed.initialize(
        model=model,
        optimizer=build_optimizer(model),
        lr_scheduler=build_scheduler,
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
    losses = []
    for _ in range(engine.gradient_accumulation_steps()):
        batch = {name: tensor.to(engine.device) for name, tensor in next(batches).items()}
        loss = engine(**batch).loss
        engine.backward(loss)  # divides by the accumulation count
        engine.step()  # after the last micro-batch: clips, updates, zeroes, steps the scheduler
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


# Left for you to carry over:
#   --use-distributed-optimizer False: 16-bit training at stage 0 is defective in DeepSpeed, so
#     stage 1 is used; it trains the same, given an optimizer that updates each element by itself,
#     as Adam does and LAMB does not
