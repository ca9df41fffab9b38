"""Booster, set up from the job's config file.

The optimizer that `boost` returns divides the loss, waits for the last batch of a step, and clips. So the
loop calls `backward`, `step` and `zero_grad` for every batch, and must do none of that itself.
"""

import argparse
import contextlib
import functools
import random

import numpy as np
import torch
import torch.distributed as dist
from colossalai.amp.naive_amp.mixed_precision_optimizer import MixedPrecisionOptimizer
from colossalai.booster import Booster
from colossalai.booster.mixed_precision import FP16TorchMixedPrecision
from colossalai.booster.plugin import GeminiPlugin, TorchDDPPlugin
from colossalai.booster.plugin.torch_ddp_plugin import TorchDDPModel
from colossalai.context import Config
from colossalai.interface import OptimizerWrapper
from colossalai.utils import get_current_device
from torch.utils.data import DataLoader, DistributedSampler

from ...colossalai_to_colossalai.templates.plugins import gemini_options
from ..refusals import refusal

job_config = Config()


def load_config(source):
    """Fill `job_config` from a dict, or from the path of a Python file."""
    job_config.clear()
    job_config.update(source if isinstance(source, dict) else Config.from_file(source))
    if refusal(job_config):
        raise ValueError(f"this config needs the legacy engine: {refusal(job_config)}")


def get_default_parser():
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", help="the job's config file")
    parser.add_argument("--host")
    parser.add_argument("--backend", default="nccl")
    for flags in (["--port"], ["--world_size"], ["--rank"], ["--local_rank", "--local-rank"]):
        parser.add_argument(*flags, type=int)
    return parser


def cast(values, old, new):
    """A tensor, or those directly inside a sequence or dict, from the type `old` to `new`."""

    def one(value):
        return value.to(new) if torch.is_tensor(value) and value.dtype == old else value

    if isinstance(values, dict):
        return {key: one(value) for key, value in values.items()}
    return [one(value) for value in values] if isinstance(values, (list, tuple)) else one(values)


class HalfModel(TorchDDPModel):
    """Computes in fp16 between fp32 inputs and outputs. The ranks average their running statistics."""

    def forward(self, *args, **kwargs):
        for buffer in self.buffers() if dist.get_world_size() > 1 else ():
            if buffer.is_floating_point():
                dist.all_reduce(buffer.data.div_(dist.get_world_size()))
        args, kwargs = (cast(each, torch.float32, torch.float16) for each in (args, kwargs))
        return cast(super().forward(*args, **kwargs), torch.float16, torch.float32)


class DataParallelPlugin(TorchDDPPlugin):
    """TorchDDPPlugin, but BatchNorm stays on its own rank. With `half`, the weights are fp16."""

    def __init__(self, options, half=None):
        super().__init__()
        self.half = half
        if half is None and self.world_size > 1:
            self.ddp_kwargs.update(options)
        else:
            self.ddp_kwargs.update(find_unused_parameters=True, broadcast_buffers=False)

    def configure(self, model, optimizer=None, criterion=None, dataloader=None, lr_scheduler=None):
        model = model.to(get_current_device())
        if self.half is None:
            model, optimizer = TorchDDPModel(model, **self.ddp_kwargs), OptimizerWrapper(optimizer)
        else:
            model = HalfModel(model.half(), **self.ddp_kwargs)
            optimizer = MixedPrecisionOptimizer(optimizer, precision="fp16", **self.half)
        return model, optimizer, criterion, dataloader, lr_scheduler


class SteppingOptimizer(OptimizerWrapper):
    """Takes one clipped step for every `size` batches."""

    def __init__(self, optimizer, size, max_norm):
        super().__init__(optimizer)
        self.size, self.max_norm, self.batches = size, max_norm, 0

    def backward(self, loss):
        self.batches += 1
        self.optim.backward(loss / (self.size or 1))

    def step(self):
        if self.batches >= (self.size or 0):
            self.batches = 0
            if self.max_norm > 0:
                self.optim.clip_grad_by_norm(self.max_norm)
            self.optim.step()

    def zero_grad(self, *args, **kwargs):
        if self.batches == 0 or not self.size:
            self.optim.zero_grad(*args, **kwargs)


class SteppingScheduler:
    """Moves once for every `size` calls."""

    def __init__(self, scheduler, size):
        self.scheduler, self.size, self.calls = scheduler, size, 0

    def __getattr__(self, name):
        return getattr(self.scheduler, name)

    def step(self, *args, **kwargs):
        self.calls += 1
        if self.calls % self.size == 0:
            self.scheduler.step(*args, **kwargs)


class WholeSteps:
    """A loader without the batches that would be left over after an epoch's last step."""

    def __init__(self, loader, size):
        self.loader, self.length = loader, len(loader) // size * size

    def __getattr__(self, name):
        return getattr(self.loader, name)

    def __len__(self):
        return self.length

    def __iter__(self):
        return self._take(iter(self.loader))

    def _take(self, batches):
        for left in reversed(range(self.length)):
            batch = next(batches)
            if not left and not isinstance(self.loader, DataLoader):
                list(batches)  # A loader of another kind may only start again from its end.
            yield batch


class ConfiguredBooster(Booster):
    """The plugin, precision, accumulation and clipping that a config asks for."""

    def __init__(self, config):
        torch.backends.cudnn.benchmark = config.get("cudnn_benchmark", False)
        torch.backends.cudnn.deterministic = config.get("cudnn_deterministic", False)
        self.accumulation = config.get("gradient_accumulation")
        self.max_norm = limit = config.get("clip_grad_norm") or 0.0
        fp16, precision = dict(config.get("fp16") or {}), None
        mode = fp16.pop("mode", None)
        mode = getattr(mode, "value", mode)
        if "zero" in config:
            policy = (config.zero.get("model_config") or {}).get("tensor_placement_policy", "cuda")
            options = {"initial_scale": 2**32, **(config.zero.get("optimizer_config") or {})}
            plugin, self.max_norm = GeminiPlugin(max_norm=limit, **gemini_options(policy, **options)), 0.0
        elif mode == "naive":
            scale = {name: value for name, value in fp16.items() if name not in ("verbose", "clip_grad_norm")}
            half = {"min_scale": None, "max_scale": None, **scale, "max_norm": limit}
            plugin, self.max_norm = DataParallelPlugin({}, half), 0.0
        else:
            plugin = DataParallelPlugin(config.get("torch_ddp", {}))
            precision = FP16TorchMixedPrecision(**fp16) if mode == "torch" else None
        super().__init__(plugin=plugin, mixed_precision=precision)

    def boost(self, model, optimizer=None, criterion=None, dataloader=None, lr_scheduler=None):
        if not isinstance(model, torch.nn.Module):
            model = model().to(get_current_device())
        if callable(optimizer):
            optimizer = optimizer(model.parameters())
        for parameter in model.parameters():
            weights = parameter.data.to(get_current_device()).contiguous()
            dist.broadcast(weights, 0)
            parameter.data.copy_(weights)
        model, optimizer, criterion, *_ = super().boost(model, optimizer, criterion)
        if self.accumulation and dataloader is not None:
            dataloader = WholeSteps(dataloader, self.accumulation)
        if self.accumulation and lr_scheduler is not None:
            lr_scheduler = SteppingScheduler(lr_scheduler, self.accumulation)
        optimizer = SteppingOptimizer(optimizer, self.accumulation, self.max_norm)
        return model, optimizer, criterion, dataloader, lr_scheduler


def run_batch(
    model, criterion, optimizer, data_iter, forward_only=False, return_loss=True, return_output_label=True
):
    """Forward and backward for the next (data, label) pair. Gives the output, the label and the loss."""

    def placed(value):
        if isinstance(value, dict):
            return {key: placed(each) for key, each in value.items()}
        return value.to(get_current_device()) if torch.is_tensor(value) else value

    def call(function, *parts):
        parts = [(part,) if torch.is_tensor(part) else part for part in parts]
        named = {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}
        return function(*(value for part in parts if not isinstance(part, dict) for value in part), **named)

    data, label = map(placed, next(data_iter))
    with torch.no_grad() if forward_only else contextlib.nullcontext():
        output = call(model, data)
        loss = call(criterion, output, label) if return_loss else None
    if not forward_only:
        optimizer.backward(loss)
    return (output, label, loss) if return_output_label else (None, None, loss)


class ReshufflingSampler(DistributedSampler):
    """Shuffles anew for each pass, whether or not `set_epoch` is called."""

    def __iter__(self):
        indices = super().__iter__()
        self.epoch += 1
        return indices


def seed_worker(seed, _worker):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def get_dataloader(
    dataset,
    shuffle=False,
    seed=1024,
    add_sampler=True,
    drop_last=False,
    pin_memory=False,
    num_workers=0,
    **options,
):
    """A loader of this rank's share of the dataset."""
    if add_sampler and dist.is_initialized() and dist.get_world_size() > 1:
        options["sampler"], shuffle = ReshufflingSampler(dataset, shuffle=shuffle), False
    options.update(shuffle=shuffle, drop_last=drop_last, pin_memory=pin_memory, num_workers=num_workers)
    return DataLoader(dataset, worker_init_fn=functools.partial(seed_worker, seed), **options)


@contextlib.contextmanager
def barrier_context(executor_rank=0):
    """One rank runs the block first, and then the others."""
    if dist.get_rank() != executor_rank:
        dist.barrier()
    yield
    if dist.get_rank() == executor_rank:
        dist.barrier()


def print_rank_0(message, logger=None):
    if dist.get_rank() == 0:
        print(message, flush=True) if logger is None else logger.info(message)
