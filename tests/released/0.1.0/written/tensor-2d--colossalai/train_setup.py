"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

from types import SimpleNamespace

import colossalai
import torch
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin, hybrid_parallel_plugin
from colossalai.shardformer.layer import DropoutForParallelInput
from colossalai.tensor import d_tensor
from colossalai.utils import get_current_device
from torch.optim.lr_scheduler import LambdaLR

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 1200  # how often to call train_step

MICRO_BATCH = 4
ACCUMULATION = 1  # global batch 4 = 4 x 1 x 1 data-parallel

TENSOR_PARALLEL = 8
RECOMPUTE = False

PRECISION = "fp16"
INITIAL_LOSS_SCALE = 65536
LOSS_SCALE_WINDOW = 1000
HYSTERESIS = 2

CLIP_NORM = 1.0
LEARNING_RATE = 2.5e-4
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8
WEIGHT_DECAY = 0.02

WARMUP_START = -1
WARMUP_END = 30
DECAY_END = 1200
MIN_LR = 0.0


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
    if step < WARMUP_END:
        share = (step - WARMUP_START) / (WARMUP_END - WARMUP_START)
        return LEARNING_RATE * share
    progress = (step - WARMUP_END) / (DECAY_END - WARMUP_END)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * (1 - progress)


def build_scheduler(optimizer):
    return LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)


def build_plugin():
    return HybridParallelPlugin(
        tp_size=TENSOR_PARALLEL,
        pp_size=1,
        enable_flash_attention=True,  # without it, some layouts lose the causal mask
        precision=PRECISION,
        initial_scale=INITIAL_LOSS_SCALE,
        growth_interval=LOSS_SCALE_WINDOW,
        hysteresis=HYSTERESIS,
        max_norm=CLIP_NORM,
    )


def count_fused_weights():
    """ColossalAI's gradient norm takes GPT-2's split QKV weights for copies, and so clips too little."""
    tests = (d_tensor.is_distributed_tensor, d_tensor.is_customized_distributed_tensor)
    hybrid_parallel_plugin.is_distributed_tensor = lambda p: any(test(p) for test in tests)


def restore_dropout(model):
    """ColossalAI gives GPT-2's tensor ranks different masks for the same input, so their copies drift."""
    for layer in list(model.modules()):
        for name, child in layer.named_children():
            if isinstance(child, DropoutForParallelInput):
                setattr(layer, name, torch.nn.Dropout(child.p))


def setup(model):
    """Start the runtime and boost `model`, a Hugging Face causal language model."""
    colossalai.launch_from_torch()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the global batch needs {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    count_fused_weights()
    model.train()
    if RECOMPUTE:
        model.gradient_checkpointing_enable()
    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    # An fp16 overflow skips the update, so the schedule moves only with one that is applied.
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    booster = Booster(plugin=build_plugin())
    model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
    restore_dropout(model)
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
    for _ in range(ACCUMULATION):
        batch = {name: tensor.to(device) for name, tensor in next(batches).items()}
        loss = state.model(**batch).loss / ACCUMULATION
        state.booster.backward(loss, state.optimizer)
        total += loss.detach().float()
    state.optimizer.step()
    state.optimizer.zero_grad()
    return float(total)


# Left for you to carry over:
#   parallel.tensor.mode 2.5d: Booster splits layers in one dimension only
#   parallel.tensor.depth 2: Booster splits layers in one dimension only
