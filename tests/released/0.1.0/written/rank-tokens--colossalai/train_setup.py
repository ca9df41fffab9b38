"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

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
TRAIN_STEPS = 100  # how often to call train_step
SEED = 1234

MICRO_BATCH = 2
ACCUMULATION = 2  # global batch 32 = 2 x 2 x 8 data-parallel

RECOMPUTE = False

PRECISION = "bf16"

CLIP_NORM = 1.0
LEARNING_RATE = 1e-3
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.01

DECAY_END = 100
MIN_LR = 0.0


def parameter_groups(model):
    """Biases and norms are not decayed."""
    decayed = [p for p in model.parameters() if p.ndim > 1]
    spared = [p for p in model.parameters() if p.ndim <= 1]
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


def build_optimizer(model):
    return torch.optim.AdamW(
        parameter_groups(model),
        lr=LEARNING_RATE,
        betas=(BETA1, BETA2),
        eps=EPS,
        weight_decay=WEIGHT_DECAY,
    )


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step >= DECAY_END:
        return MIN_LR
    progress = step / DECAY_END
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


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


def label_weights(batches, device):
    """Factors that turn the mean over this rank's micro-batches into the mean over their labels."""
    counts = torch.stack([(batch["labels"][:, 1:] != -100).sum() for batch in batches]).to(device)
    return (counts * len(batches) / counts.sum()).tolist()


def train_step(state, batches):
    """One optimizer step, drawing micro-batches from `batches`. Returns this rank's mean loss."""
    batches, device, total = iter(batches), get_current_device(), 0.0
    drawn = [next(batches) for _ in range(ACCUMULATION)]
    batches, weights = iter(drawn), iter(label_weights(drawn, device))
    for index in range(ACCUMULATION):
        batch = {name: tensor.to(device) for name, tensor in next(batches).items()}
        last = index == ACCUMULATION - 1
        with nullcontext() if last else state.booster.no_sync(state.model, state.optimizer):
            loss = state.model(**batch).loss * next(weights) / ACCUMULATION
            state.booster.backward(loss, state.optimizer)
        total += loss.detach().float()
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.scheduler.step()
    return float(total)
