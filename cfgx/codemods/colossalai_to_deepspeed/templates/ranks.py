"""Starting the ranks, and each one's device, data and log."""

import logging
import os
import random
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path

import deepspeed
import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler


def not_migrated(what):
    raise NotImplementedError(f"{what} has not been moved to DeepSpeed")


def set_seed(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def launch_from_torch(backend=None, seed=1024, verbose=True):
    deepspeed.init_distributed(verbose=verbose)
    deepspeed.get_accelerator().set_device(int(os.environ["LOCAL_RANK"]))
    set_seed(seed)


def launch(rank, world_size, host, port, backend=None, local_rank=None, seed=1024, verbose=True):
    if local_rank is None:
        local_rank = int(rank) % max(1, deepspeed.get_accelerator().device_count())
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size), LOCAL_RANK=str(local_rank))
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
    launch_from_torch(backend, seed, verbose)


def launch_from_slurm(host, port, backend=None, seed=1024, verbose=True):
    launch(os.environ["SLURM_PROCID"], os.environ["SLURM_NPROCS"], host, port, backend, None, seed, verbose)


def launch_from_openmpi(host, port, backend=None, seed=1024, verbose=True):
    rank, size, local = (os.environ[f"OMPI_COMM_WORLD_{name}"] for name in ("RANK", "SIZE", "LOCAL_RANK"))
    launch(rank, size, host, port, backend, local, seed, verbose)


def get_current_device():
    return torch.device(deepspeed.get_accelerator().current_device_name())


class Accelerator:
    """DeepSpeed's accelerator, whose calls take `device=` as torch's do."""

    get_current_device = staticmethod(get_current_device)

    def __init__(self):
        self.name = deepspeed.get_accelerator().device_name()

    def autocast(self, enabled=True, dtype=torch.float16, cache_enabled=True):
        return torch.autocast(self.name, dtype, enabled, cache_enabled)

    def __getattr__(self, name):
        method = getattr(deepspeed.get_accelerator(), name)
        return lambda *args, device=None: method(*args) if device is None else method(*args, device)


def get_accelerator():
    return Accelerator()


class LazyInitContext(nullcontext):  # type: ignore[type-arg]
    """Builds the model at once. One that host memory cannot hold needs `deepspeed.zero.Init` instead."""

    def __init__(self, tensor_cls=None, default_device=None):
        super().__init__()

    @staticmethod
    def materialize(module, verbose=False):
        return module


def seed_worker(seed, _worker):
    set_seed(seed)


def prepare_dataloader(
    dataset,
    batch_size,
    shuffle=False,
    seed=1024,
    drop_last=False,
    pin_memory=False,
    num_workers=0,
    distributed_sampler_cls=None,
    **options,
):
    """This rank's share of `dataset`."""
    share = {"num_replicas": dist.get_world_size(), "rank": dist.get_rank(), "shuffle": shuffle}
    sampler = (distributed_sampler_cls or DistributedSampler)(dataset, **share)
    options.update(drop_last=drop_last, pin_memory=pin_memory, num_workers=num_workers)
    return DataLoader(
        dataset, batch_size, sampler=sampler, worker_init_fn=partial(seed_worker, seed), **options
    )


class DistCoordinator:
    """This process's place among the others."""

    def __init__(self):
        self.rank = self._rank = dist.get_rank()
        self.world_size = self._world_size = dist.get_world_size()
        self.local_rank = self._local_rank = int(os.environ.get("LOCAL_RANK", "-1"))

    def is_master(self, process_group=None):
        return dist.get_rank(process_group) == 0

    def is_node_master(self):
        return self.local_rank == 0

    def is_last_process(self, process_group=None):
        return dist.get_rank(process_group) + 1 == dist.get_world_size(process_group)

    def print_on_master(self, msg, process_group=None):
        if self.is_master(process_group):
            print(msg)

    def print_on_node_master(self, msg):
        if self.is_node_master():
            print(msg)

    def on_master_only(self, process_group=None):
        return lambda function: function if self.is_master(process_group) else lambda *_, **__: None

    def block_all(self, process_group=None):
        dist.barrier(process_group)

    def destroy(self, process_group=None):
        dist.destroy_process_group(process_group)

    @contextmanager
    def priority_execution(self, executor_rank=0, process_group=None):
        """One rank runs the block before the others do."""
        goes_first = dist.get_rank(process_group) == executor_rank
        if not goes_first:
            dist.barrier(process_group)
        yield
        if goes_first:
            dist.barrier(process_group)


class ProcessGroupMesh:
    """The ranks as a grid, with a group along each axis."""

    def __init__(self, *size):
        self.shape, self.rank = self._shape, self._rank = size, dist.get_rank()
        self._grid, self._groups = np.arange(dist.get_world_size()).reshape(size), {}

    def size(self, dim=None):
        return self.shape if dim is None else self.shape[dim]

    def coordinate(self, dim=None):
        place = tuple(map(int, np.unravel_index(self.rank, self.shape)))
        return place if dim is None else place[dim]

    def get_group_along_axis(self, axis):
        if axis not in self._groups:
            rows = np.moveaxis(self._grid, axis, -1).reshape(-1, self.shape[axis]).tolist()
            self._groups[axis] = dist.new_subgroups_by_enumeration(rows)[0]
        return self._groups[axis]

    def get_ranks_in_group(self, group):
        return dist.get_process_group_ranks(group)


class DistributedLogger:
    """A logger whose calls take `ranks=[...]`."""

    def __init__(self, name):
        self.logger = logging.getLogger(f"rank.{name}")
        self.logger.setLevel(logging.INFO)
        self.logger.propagate = False
        self.logger.addHandler(logging.StreamHandler())
        for level in ("debug", "info", "warning", "error"):
            setattr(self, level, partial(self.log, getattr(logging, level.upper())))

    def log(self, level, message, ranks=None):
        if ranks is None or int(os.environ.get("RANK", "0")) in ranks:
            self.logger.log(level, message)

    def set_level(self, level):
        self.logger.setLevel(level)

    def log_to_file(self, path, mode="a", level="INFO", suffix=None):
        Path(path).mkdir(parents=True, exist_ok=True)
        stem = "_".join(filter(None, ("rank", os.environ.get("RANK", "0"), suffix)))
        handler = logging.FileHandler(Path(path) / f"{stem}.log", mode)
        handler.setLevel(level)
        self.logger.addHandler(handler)


@cache
def get_dist_logger(name="train"):
    return DistributedLogger(name)


def disable_existing_loggers(include=None, exclude=()):
    for name in list(logging.root.manager.loggerDict) if include is None else include:
        if name not in exclude and not name.startswith("rank."):
            logging.getLogger(name).setLevel(logging.WARNING)
