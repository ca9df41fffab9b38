"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist
from torch.optim.lr_scheduler import LambdaLR

CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 1200  # how often to call train_step
SEED = 1234

LEARNING_RATE = CONFIG["optimizer"]["params"]["lr"]
WARMUP_END = 50
DECAY_END = 1200
MIN_LR = 3e-5


def parameter_groups(model):
    """Biases and norms are not decayed."""
    decayed = [p for p in model.parameters() if p.ndim > 1]
    spared = [p for p in model.parameters() if p.ndim <= 1]
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return LEARNING_RATE * step / WARMUP_END
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 + math.cos(math.pi * progress)) / 2


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)


def setup(model):
    """`model` returns an object with a `loss`, as Hugging Face models do."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    torch.manual_seed(SEED)
    engine, optimizer, _, scheduler = deepspeed.initialize(
        model=model,
        model_parameters=parameter_groups(model),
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
#   --tokenizer-type NullTokenizer
#   --mock-data
