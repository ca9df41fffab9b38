"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import colossalai
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin
from colossalai.utils import get_current_device
from torch.optim.lr_scheduler import LambdaLR

WORLD_SIZE = 8

MICRO_BATCH = 2
ACCUMULATION = 4  # global batch 64 = 2 x 4 x 8 data-parallel

RECOMPUTE = False

PRECISION = "fp16"
INITIAL_LOSS_SCALE = 65536
MIN_LOSS_SCALE = 1.0
LOSS_SCALE_WINDOW = 1000
HYSTERESIS = 2

CLIP_NORM = 0.5
LEARNING_RATE = 4e-4
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.0

START_LR = 1e-5
WARMUP_END = 100
DECAY_END = 200
MIN_LR = 1e-5


def build_optimizer(model):
    # Required: colossalai has no lamb optimizer that is known to compute the same
    raise NotImplementedError("return the source's optimizer")


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return START_LR + (LEARNING_RATE - START_LR) * step / WARMUP_END
    if step >= DECAY_END:
        return MIN_LR
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)


def build_plugin():
    return HybridParallelPlugin(
        tp_size=1,
        pp_size=1,
        enable_flash_attention=True,  # without it, some layouts lose the causal mask
        precision=PRECISION,
        initial_scale=INITIAL_LOSS_SCALE,
        min_scale=MIN_LOSS_SCALE,
        growth_interval=LOSS_SCALE_WINDOW,
        hysteresis=HYSTERESIS,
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
    # An fp16 overflow skips the update, so the schedule moves only with one that is applied.
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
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
    return float(total)


# Training differs from the source here:
#   optimizer.type Lamb: colossalai has no lamb optimizer that is known to compute the same;
#     build_optimizer is left for you to write
#   optimizer.params.lr 0.0004: colossalai has no lamb optimizer that is known to compute the same;
#     build_optimizer is left for you to write
#   optimizer.params.max_coeff 0.3: affects training, and is not carried over to colossalai
#   optimizer.params.weight_decay 0.0: of optimizer.params; colossalai has no lamb optimizer that is
#     known to compute the same; build_optimizer is left for you to write
#   optimizer.params.betas [0.9, 0.999]: of optimizer.params; colossalai has no lamb optimizer that
#     is known to compute the same; build_optimizer is left for you to write
#   optimizer.params.eps 1e-08: of optimizer.params; colossalai has no lamb optimizer that is known
#     to compute the same; build_optimizer is left for you to write
#   parameter groups none: JSON cannot describe groups; colossalai has no lamb optimizer that is
#     known to compute the same; build_optimizer is left for you to write
#   scheduler.params.cycle_max_lr 0.0004: colossalai has no lamb optimizer that is known to compute
#     the same; build_optimizer is left for you to write
#   scheduler.params.cycle_momentum: the scheduler also cycles the momentum, which is not carried
#     over
