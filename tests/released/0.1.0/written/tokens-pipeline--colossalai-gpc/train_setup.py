"""Trains with ColossalAI's legacy engine and config.py. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields this rank's micro-batches: shard `state.data_rank` of `state.data_size`.
"""

from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from colossalai import legacy
from colossalai.accelerator import get_accelerator
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.nn.layer.wrapper import PipelineSharedModuleWrapper
from torch.optim.lr_scheduler import LambdaLR

CONFIG = Path(__file__).parent / "config.py"
WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
SEED = 1234


def parameter_groups(model):
    """Biases and norms are not decayed."""
    decayed = [p for p in model.parameters() if p.ndim > 1]
    spared = [p for p in model.parameters() if p.ndim <= 1]
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


def build_optimizer(model):
    config = gpc.config
    return torch.optim.AdamW(
        parameter_groups(model),
        lr=config.LEARNING_RATE,
        betas=(config.BETA1, config.BETA2),
        eps=config.EPS,
        weight_decay=config.WEIGHT_DECAY,
    )


def build_scheduler(optimizer):
    config = gpc.config
    return LambdaLR(optimizer, lambda step: config.learning_rate(step) / config.LEARNING_RATE)


def launch():
    """The engine puts the host in brackets, which Python 3.11.4 and later take only around IPv6."""
    join = dist.init_process_group
    dist.init_process_group = lambda init_method, **options: join(init_method="env://", **options)
    try:
        legacy.launch_from_torch(CONFIG, seed=SEED)
    finally:
        dist.init_process_group = join
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")


def loss_fn(logits, labels):
    """Each position predicts the next token."""
    return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten())


def own_stage(model):
    """This rank's share of the layers."""
    layers, stages = list(model), gpc.pipeline_parallel_size
    stage = gpc.get_local_rank(ParallelMode.PIPELINE)
    for p in layers[0].parameters():
        if any(p is other for other in layers[-1].parameters()):  # the head shares the embedding
            ends = PipelineSharedModuleWrapper([0, stages - 1])
            if stage in (0, stages - 1):
                p.data = p.data.to(get_accelerator().get_current_device())
                ends.register_parameter(p)
                # Each of the two copies counts half in the gradient norm.
                p.is_tensor_parallel, p.num_partitions = True, getattr(p, "num_partitions", 1) / 2
    start, end = len(layers) * stage // stages, len(layers) * (stage + 1) // stages
    return torch.nn.Sequential(*layers[start:end])


def setup(model):
    """`model` is an nn.Sequential from token ids to logits."""
    launch()
    model = own_stage(model)
    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    engine, _, _, _ = legacy.initialize(model, optimizer, loss_fn)
    # A step that overflows is skipped, and does not move the schedule.
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    engine.train()
    return SimpleNamespace(
        model=engine.model,
        engine=engine,
        optimizer=engine.optimizer,
        scheduler=scheduler,
        data_rank=gpc.get_local_rank(ParallelMode.DATA),
        data_size=gpc.data_parallel_size,
    )


def train_step(state, batches):
    """One optimizer step over this rank's micro-batches. Returns their mean loss, on the last stage."""
    engine, batches = state.engine, iter(batches)
    drawn = [next(batches) for _ in range(gpc.config.NUM_MICRO_BATCHES)]
    whole = tuple(torch.cat([batch[name] for batch in drawn]) for name in ("input_ids", "labels"))
    engine.zero_grad()
    _, _, loss = engine.execute_schedule(iter([whole]), return_output_label=False)
    engine.step()
    return None if loss is None else loss.item()
