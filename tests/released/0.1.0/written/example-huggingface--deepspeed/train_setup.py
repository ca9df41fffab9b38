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

WORLD_SIZE = 16
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 4000  # how often to call train_step
SEED = 42
RECOMPUTE = True

LEARNING_RATE = CONFIG["optimizer"]["params"]["lr"]
WARMUP_END = 200
DECAY_END = 4000
MIN_LR = 0.0


def parameter_groups(model):
    """Biases and norms are not decayed."""
    decayed = [p for p in model.parameters() if len(getattr(p, "ds_shape", p.shape)) > 1]
    spared = [p for p in model.parameters() if len(getattr(p, "ds_shape", p.shape)) <= 1]
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        return LEARNING_RATE * step / WARMUP_END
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
    if RECOMPUTE:
        model.gradient_checkpointing_enable()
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
#   --output_dir runs/llama-7b
#   --do_train
#   --logging_steps 10
#   --save_steps 500
#   --model_name_or_path models/llama-7b
#   --train_file data/corpus.jsonl
