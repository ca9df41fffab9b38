"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

import math
from contextlib import nullcontext
from types import SimpleNamespace

import colossalai
import torch
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin
from colossalai.utils import get_current_device
from torch.optim.lr_scheduler import LambdaLR

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 1200  # how often to call train_step

MICRO_BATCH = 2
ACCUMULATION = 4  # global batch 64 = 2 x 4 x 8 data-parallel

RECOMPUTE = False

PRECISION = "bf16"

CLIP_NORM = 0.5
LEARNING_RATE = 4e-4
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.05

FIRST_LR = 0.0
WARMUP_START = 1
WARMUP_END = 11
DECAY_START = 10
DECAY_END = 1200
MIN_LR = 4e-5


def parameter_groups(model):
    """Biases and norms are not decayed."""
    decayed = [p for p in model.parameters() if p.ndim > 1]
    spared = [p for p in model.parameters() if p.ndim <= 1]
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


def build_optimizer(model):
    return torch.optim.Adam(
        parameter_groups(model),
        lr=LEARNING_RATE,
        betas=(BETA1, BETA2),
        eps=EPS,
        weight_decay=WEIGHT_DECAY,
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
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 + math.cos(math.pi * progress)) / 2


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)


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
    colossalai.launch_from_torch()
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
