"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist
from torch.optim.lr_scheduler import LambdaLR

CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 100  # how often to call train_step
SEED = 1234

LEARNING_RATE = CONFIG["optimizer"]["params"]["lr"]
DECAY_END = 100
MIN_LR = 0.0


def parameter_groups(model):
    """Biases and norms are not decayed."""
    decayed = [p for p in model.parameters() if p.ndim > 1]
    spared = [p for p in model.parameters() if p.ndim <= 1]
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step >= DECAY_END:
        return MIN_LR
    progress = step / DECAY_END
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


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


def label_weights(batches, device):
    """Factors that turn the mean over this rank's micro-batches into the mean over their labels."""
    counts = torch.stack([(batch["labels"][:, 1:] != -100).sum() for batch in batches]).to(device)
    return (counts * len(batches) / counts.sum()).tolist()


def train_step(state, batches):
    """One optimizer step over this rank's micro-batches. Returns their mean loss."""
    engine, batches = state.engine, iter(batches)
    drawn = [next(batches) for _ in range(engine.gradient_accumulation_steps())]
    batches, weights = iter(drawn), iter(label_weights(drawn, engine.device))
    losses = []
    for _ in range(engine.gradient_accumulation_steps()):
        batch = {name: tensor.to(engine.device) for name, tensor in next(batches).items()}
        loss = engine(**batch).loss * next(weights)
        engine.backward(loss)  # divides by the accumulation count
        engine.step()  # after the last micro-batch: clips, updates, zeroes, steps the scheduler
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


# Left for you to carry over:
#   --use-distributed-optimizer False: 16-bit training at stage 0 is defective in DeepSpeed, so
#     stage 1 is used; it trains the same
