"""The functions of the legacy packages that a data-parallel job uses."""

import contextlib
import functools
import random

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler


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


def save_checkpoint(file, epoch, model, optimizer=None, lr_scheduler=None, **options):
    """Every rank calls this. As under gpc, neither the optimizer nor the scheduler is saved."""
    weights = model.state_dict()
    if dist.get_rank() == 0:
        torch.save({"epoch": epoch, "model": weights}, file, **options)


def load_checkpoint(file, model, optimizer=None, lr_scheduler=None, strict=True):
    """Loads the weights alone, and returns the epoch."""
    checkpoint = torch.load(file, map_location="cpu")
    model.load_state_dict(checkpoint["model"], strict=strict)
    return checkpoint.get("epoch", -1)


def calc_acc(logits, targets):
    """The number of right predictions."""
    return (logits.argmax(dim=-1) == targets).sum()


class Accuracy(torch.nn.Module):
    def forward(self, logits, targets):
        return calc_acc(logits, targets)


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """Takes `reduction` first, and as a switch."""

    def __init__(self, reduction=True, *args, **options):
        super().__init__(*args, reduction="mean" if reduction else "none", **options)
