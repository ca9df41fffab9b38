"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

from itertools import islice
from types import SimpleNamespace

import colossalai
import torch
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin
from torch.optim.lr_scheduler import LambdaLR

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 110  # how often to call train_step
SEED = 1234

MICRO_BATCH = 2
ACCUMULATION = 4  # global batch 32 = 2 x 4 x 4 data-parallel
BATCH_RAMP = [(0, 16), (20, 32)]  # (first optimizer step, global batch)

PIPELINE_PARALLEL = 2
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


def global_batch(step):
    """The samples in the optimizer step that follows `step` finished ones."""
    return next(size for first, size in reversed(BATCH_RAMP) if step >= first)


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


def full_batches(step):
    """The samples that `step` optimizer steps consume, counted in batches of the final size."""
    ends = [first for first, _ in BATCH_RAMP[1:]] + [step]
    spans = zip(BATCH_RAMP, ends)
    return sum(size * max(0, min(step, end) - first) for (first, size), end in spans) / BATCH_RAMP[-1][1]


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(full_batches(step)) / LEARNING_RATE)


def build_plugin():
    return HybridParallelPlugin(
        tp_size=1,
        pp_size=PIPELINE_PARALLEL,
        microbatch_size=MICRO_BATCH,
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
    """One optimizer step, drawing micro-batches from `batches`. The last stage returns the mean loss."""
    count = ACCUMULATION * global_batch(state.scheduler.last_epoch) // BATCH_RAMP[-1][1]
    drawn = list(islice(batches, count))
    batch = {name: torch.cat([micro[name] for micro in drawn]) for name in drawn[0]}
    # The pipeline remembers its first batch size, and refuses any other.
    pipeline = state.booster.plugin.scheduler
    pipeline.last_batch_size = pipeline.num_microbatches = pipeline.num_microbatch = None
    # This splits the batch again, averages the loss over the micro-batches, and runs backward.
    result = state.booster.execute_pipeline(
        iter([batch]), state.model, lambda outputs, _: outputs.loss, state.optimizer, return_loss=True
    )
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.scheduler.step()
    return None if result["loss"] is None else result["loss"].item()
