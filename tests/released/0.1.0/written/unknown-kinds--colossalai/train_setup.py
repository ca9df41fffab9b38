"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

import os
from contextlib import nullcontext
from types import SimpleNamespace

import colossalai
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin
from colossalai.utils import get_current_device

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 100  # how often to call train_step
SEED = 1234

MICRO_BATCH = 2
ACCUMULATION = 2  # global batch 32 = 2 x 2 x 8 data-parallel

RECOMPUTE = False

PRECISION = "bf16"

CLIP_NORM = float(os.environ["CLIP_NORM"])  # Required: nothing sets $CLIP
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.01


def build_optimizer(model):
    # Required: nothing sets $OPTIMIZER
    raise NotImplementedError("return the source's optimizer")


def build_scheduler(optimizer):
    # Required: nothing sets $STYLE
    raise NotImplementedError("return a scheduler to step once for each optimizer step")


def build_plugin():
    return HybridParallelPlugin(
        tp_size=1,
        pp_size=1,
        enable_flash_attention=True,  # without it, some layouts lose the causal mask
        precision=PRECISION,
        max_norm=CLIP_NORM,
    )


def setup(model):
    """Start the runtime and boost `model`, a Hugging Face causal language model."""
    colossalai.launch_from_torch(seed=SEED)
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the global batch needs {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    model.train()
    if RECOMPUTE:
        model.gradient_checkpointing_enable()
    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    booster = Booster(plugin=build_plugin())
    model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
    return SimpleNamespace(
        booster=booster,
        model=model,
        optimizer=optimizer,
        scheduler=scheduler,
        data_rank=dist.get_rank(booster.plugin.dp_group),
        data_size=dist.get_world_size(booster.plugin.dp_group),
    )


def train_step(state, batches):
    """One optimizer step, drawing micro-batches from `batches`. Returns this rank's mean loss."""
    batches, device, total = iter(batches), get_current_device(), 0.0
    for index in range(ACCUMULATION):
        batch = {name: tensor.to(device) for name, tensor in next(batches).items()}
        last = index == ACCUMULATION - 1
        with nullcontext() if last else state.booster.no_sync(state.model, state.optimizer):
            loss = state.model(**batch).loss / ACCUMULATION
            state.booster.backward(loss, state.optimizer)
        total += loss.detach().float()
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.scheduler.step()
    return float(total)
