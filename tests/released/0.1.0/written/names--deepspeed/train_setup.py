"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist

CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 1200  # how often to call train_step

NO_DECAY = ["bias", "norm"]  # parts of parameter names


def parameter_groups(model):
    """NO_DECAY says what is not decayed."""
    named = list(model.named_parameters())
    decayed = [p for name, p in named if not any(part in name for part in NO_DECAY)]
    spared = [p for name, p in named if any(part in name for part in NO_DECAY)]
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


def setup(model):
    """`model` returns an object with a `loss`, as Hugging Face models do."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    engine, optimizer, _, scheduler = deepspeed.initialize(
        model=model,
        model_parameters=parameter_groups(model),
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
#   zero_optimization.stage 0: deepspeed 0.20.3; 16-bit training at stage 0 is defective in
#     DeepSpeed, so stage 1 is used; it trains the same
