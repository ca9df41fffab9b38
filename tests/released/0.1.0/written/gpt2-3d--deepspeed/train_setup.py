"""Trains with DeepSpeed and ds_config.json: call setup once, then train_step for each step."""

import json
from pathlib import Path
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule
from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology
from torch.optim.lr_scheduler import LambdaLR

CONFIG = json.loads((Path(__file__).parent / "ds_config.json").read_text())

WORLD_SIZE = 8
RANKS_PER_NODE = 8  # for the launcher
TRAIN_STEPS = 100  # how often to call train_step
SEED = 1234
PIPELINE_PARALLEL = 2
TENSOR_PARALLEL = 2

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


def loss_fn(logits, labels):
    """Each position predicts the next token."""
    return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten())


def setup(model):
    """`model` is an nn.Sequential from token ids to logits."""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    torch.manual_seed(SEED)
    replicas = WORLD_SIZE // (PIPELINE_PARALLEL * TENSOR_PARALLEL)
    topology = PipeModelDataParallelTopology(PIPELINE_PARALLEL, TENSOR_PARALLEL, replicas)
    model = PipelineModule(list(model), topology=topology, loss_fn=loss_fn)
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


def train_step(state, batches):
    """One optimizer step over this rank's micro-batches. Returns their mean loss."""
    engine, batches = state.engine, iter(batches)
    drawn = [next(batches) for _ in range(engine.gradient_accumulation_steps())]
    return engine.train_batch((batch["input_ids"], batch["labels"]) for batch in drawn).item()


# Left for you to carry over:
#   --tensor-model-parallel-size 2: inside a pipeline the layers must split themselves over these
#     ranks; plain layers are only replicated
#   --num-layers-per-virtual-pipeline-stage 1: deepspeed has no counterpart of parallel.chunks;
#     speed and memory will differ
#   model layers nn.Sequential: a DeepSpeed pipeline takes the model as a sequence of layers
