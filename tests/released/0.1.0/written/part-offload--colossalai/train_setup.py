"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

import math
from types import SimpleNamespace

import colossalai
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin
from colossalai.nn.optimizer import HybridAdam
from colossalai.utils import get_current_device
from torch.optim.lr_scheduler import LambdaLR

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 1200  # how often to call train_step
SEED = 7

MICRO_BATCH = 2
ACCUMULATION = 4  # global batch 64 = 2 x 4 x 8 data-parallel

ZERO_STAGE = 3  # 2 keeps the weights gathered
OFFLOAD_OPTIMIZER = 0.5  # the share of its state that leaves the GPU
RECOMPUTE = False

PRECISION = "bf16"

CLIP_NORM = 1.0
LEARNING_RATE = 2e-4
BETA1 = 0.9
BETA2 = 0.95
EPS = 1e-8
WEIGHT_DECAY = 0.1

WARMUP_START = -1
WARMUP_END = 59
DECAY_START = 60
DECAY_END = 1200
MIN_LR = 2e-5
DECAY_GAIN = 1.00000189858743


def build_optimizer(model):
    return HybridAdam(
        model.parameters(),
        lr=LEARNING_RATE,
        betas=(BETA1, BETA2),
        eps=EPS,
        weight_decay=WEIGHT_DECAY,
        adamw_mode=True,
    )


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        share = (step - WARMUP_START) / (WARMUP_END - WARMUP_START)
        return LEARNING_RATE * share
    if step < DECAY_START:
        return LEARNING_RATE
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * DECAY_GAIN * (1 + math.cos(math.pi * progress)) / 2


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)


def build_plugin():
    return GeminiPlugin(
        placement_policy="static",
        shard_param_frac=1.0 if ZERO_STAGE == 3 else 0.0,
        offload_optim_frac=OFFLOAD_OPTIMIZER,
        enable_gradient_accumulation=True,
        min_chunk_size_m=0,  # a model smaller than one chunk accumulates wrongly
        precision=PRECISION,
        max_norm=CLIP_NORM,
    )


def apply_clipping(optimizer, args, kwargs):
    """Gemini clips by handing HybridAdam a divisor, which its bf16 update on the host ignores."""
    divisor = kwargs.pop("div_scale", -1)
    for group in optimizer.param_groups if divisor > 0 else []:
        for p in group["params"]:
            if p.grad is not None:
                p.grad.div_(divisor)
    return args, kwargs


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
    optimizer.register_step_pre_hook(apply_clipping)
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


def train_step(state, batches):
    """One optimizer step, drawing micro-batches from `batches`. Returns this rank's mean loss."""
    batches, device, total = iter(batches), get_current_device(), 0.0
    for _ in range(ACCUMULATION):
        batch = {name: tensor.to(device) for name, tensor in next(batches).items()}
        loss = state.model(**batch).loss / ACCUMULATION
        state.booster.backward(loss, state.optimizer)
        total += loss.detach().float()
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.scheduler.step()
    return float(total)


# Training differs from the source here:
#   GeminiPlugin.max_norm 1.0: in bf16, Gemini's max_norm does not reach the weights that are
#     updated on the host
