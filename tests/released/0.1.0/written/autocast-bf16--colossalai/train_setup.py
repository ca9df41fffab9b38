"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

import os
from contextlib import nullcontext
from types import SimpleNamespace

import colossalai
import torch
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import TorchDDPPlugin
from colossalai.utils import get_current_device
from torch.optim.lr_scheduler import LambdaLR

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
EPOCHS = 3
SEED = 42

MICRO_BATCH = 2
ACCUMULATION = 4  # global batch 64 = 2 x 4 x 8 data-parallel

RECOMPUTE = False

PRECISION = "bf16"

CLIP_NORM = float(os.environ["CLIP_NORM"])  # Required: nothing sets $CLIP
LEARNING_RATE = 2e-5
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.0


def build_optimizer(model):
    return torch.optim.AdamW(
        model.parameters(),
        lr=LEARNING_RATE,
        betas=(BETA1, BETA2),
        eps=EPS,
        weight_decay=WEIGHT_DECAY,
    )


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    return LEARNING_RATE


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)


def build_plugin():
    return TorchDDPPlugin()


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
        data_rank=dist.get_rank(),
        data_size=dist.get_world_size(),
    )


def label_weights(batches, device):
    """Factors that turn the mean over micro-batches and ranks into the mean over all of a step's labels."""
    counts = torch.stack([(batch["labels"][:, 1:] != -100).sum() for batch in batches]).to(device)
    total = counts.sum()
    dist.all_reduce(total)
    return (counts * len(batches) * dist.get_world_size() / total).tolist()


def train_step(state, batches):
    """One optimizer step, drawing micro-batches from `batches`. Returns this rank's mean loss."""
    batches, device, total = iter(batches), get_current_device(), 0.0
    drawn = [next(batches) for _ in range(ACCUMULATION)]
    batches, weights = iter(drawn), iter(label_weights(drawn, device))
    for index in range(ACCUMULATION):
        batch = {name: tensor.to(device) for name, tensor in next(batches).items()}
        last = index == ACCUMULATION - 1
        with nullcontext() if last else state.booster.no_sync(state.model, state.optimizer):
            with torch.autocast(device.type, torch.bfloat16, enabled=PRECISION == "bf16"):
                loss = state.model(**batch).loss * next(weights) / ACCUMULATION
            state.booster.backward(loss, state.optimizer)
        total += loss.detach().float()
    if CLIP_NORM > 0:
        state.optimizer.clip_grad_by_norm(CLIP_NORM)
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.scheduler.step()
    return float(total)


# Left for you to carry over:
#   --do_train
#   --output_dir out
#   --model_name_or_path base
#   --dataset_name text
