"""The job of `jobs.REFERENCE`, in the form of a generated module. Tests plant faults in copies of it."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch

CONFIG = json.loads(Path(__file__).with_name("ds_config.json").read_text())
WORLD_SIZE = 16
TRAIN_STEPS = 20_000
WARMUP_STEPS = 2_000
DECAY_STEPS = 20_000
RECOMPUTE = True


def factor(step):
    if step < WARMUP_STEPS:
        return step / WARMUP_STEPS
    progress = min(1, (step - WARMUP_STEPS) / (DECAY_STEPS - WARMUP_STEPS))
    return (1 + math.cos(math.pi * progress)) / 2


def build_scheduler(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def setup(model):
    deepspeed.init_distributed()
    if torch.distributed.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"this job needs {WORLD_SIZE} ranks")
    if RECOMPUTE:
        model.gradient_checkpointing_enable()
    groups = [
        {"params": [each for each in model.parameters() if each.ndim > 1]},
        {"params": [each for each in model.parameters() if each.ndim == 1], "weight_decay": 0.0},
    ]
    engine, optimizer, _, scheduler = deepspeed.initialize(
        model=model, model_parameters=groups, lr_scheduler=build_scheduler, config=CONFIG
    )
    place = {"data_rank": torch.distributed.get_rank(), "data_size": WORLD_SIZE}
    return SimpleNamespace(model=model, engine=engine, optimizer=optimizer, scheduler=scheduler, **place)


def train_step(state, batches):
    engine, total = state.engine, 0.0
    accumulation = engine.gradient_accumulation_steps()
    for _ in range(accumulation):
        loss = engine(**{key: value.to(engine.device) for key, value in next(batches).items()}).loss
        total += loss.item()
        engine.backward(loss)
        engine.step()
    return total / accumulation
