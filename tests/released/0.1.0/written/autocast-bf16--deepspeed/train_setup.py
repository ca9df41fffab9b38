"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist

CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
EPOCHS = 3
SEED = 42
CLIP_NORM = float(os.environ["CLIP_NORM"])  # Required: nothing sets $CLIP


def setup(model):
    """`model` returns an object with a `loss`, as Hugging Face models do."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    torch.manual_seed(SEED)
    CONFIG["gradient_clipping"] = CLIP_NORM
    engine, optimizer, _, scheduler = deepspeed.initialize(
        model=model,
        model_parameters=model.parameters(),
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
    """Factors that turn the mean over micro-batches and ranks into the mean over all of a step's labels."""
    counts = torch.stack([(batch["labels"][:, 1:] != -100).sum() for batch in batches]).to(device)
    total = counts.sum()
    dist.all_reduce(total)
    return (counts * len(batches) * dist.get_world_size() / total).tolist()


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
#   --do_train
#   --output_dir out
#   --model_name_or_path base
#   --dataset_name text
