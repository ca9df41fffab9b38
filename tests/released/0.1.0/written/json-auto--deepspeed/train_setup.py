"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
import math
import os
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.ops.adam import DeepSpeedCPUAdam
from torch.optim.lr_scheduler import LambdaLR

CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())

WORLD_SIZE = 8

LEARNING_RATE = 1e-3
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
# Required: optimizer.params.weight_decay is "auto", which only a caller such as the Hugging Face
# Trainer fills
WEIGHT_DECAY = float(os.environ["WEIGHT_DECAY"])
FIRST_LR = 0.0
WARMUP_START = 1
# Required: it is warmup_num_steps + 1, and scheduler.params.warmup_num_steps is "auto", which only
# a caller such as the Hugging Face Trainer fills
WARMUP_END = float(os.environ["WARMUP_END"])
# Required: it is warmup_num_steps + 1, and scheduler.params.warmup_num_steps is "auto", which only
# a caller such as the Hugging Face Trainer fills
DECAY_START = float(os.environ["DECAY_START"])
# Required: it is total_num_steps + 1, and scheduler.params.total_num_steps is "auto", which only a
# caller such as the Hugging Face Trainer fills
DECAY_END = float(os.environ["DECAY_END"])
MIN_LR = 0.0


def build_optimizer(model):
    return DeepSpeedCPUAdam(
        model.parameters(),
        lr=LEARNING_RATE,
        betas=(BETA1, BETA2),
        eps=EPS,
        weight_decay=WEIGHT_DECAY,
        adamw_mode=True,
    )


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_START:
        return FIRST_LR
    if step < WARMUP_END:
        share = math.log(step - WARMUP_START + 1) / math.log(max(2, WARMUP_END - WARMUP_START))
        return LEARNING_RATE * share
    if step < DECAY_START:
        return LEARNING_RATE
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)


def setup(model):
    """`model` returns an object with a `loss`, as Hugging Face models do."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")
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
