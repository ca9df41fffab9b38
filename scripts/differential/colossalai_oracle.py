"""Runs a script or a gpc.config on the real ColossalAI, as the first rank of a pretend world."""

from __future__ import annotations

import gc
import logging
import os
import runpy
import sys
import warnings
from pathlib import Path
from typing import Any

from serving import Judge, serve

sys.path.append(str(Path(__file__).resolve().parents[2]))

_BATCH = 8


def prepare() -> Judge:
    import torch
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    from cfgx.runtime.drivers.standins import colossalai_gpc

    colossalai_gpc.install()
    _skip_what_needs_other_ranks()
    join, new_group = dist.init_process_group, dist.new_group
    dist.init_process_group = lambda *_, **__: join(
        "fake", rank=0, world_size=int(os.environ["WORLD_SIZE"]), store=FakeStore()
    )
    dist.new_group = lambda ranks=None, *_, **__: new_group(ranks)
    dist.get_backend = lambda group=None: "gloo"
    logging.disable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    gc.freeze()  # a plugin collects garbage as it goes

    def judge(case: dict[str, Any]) -> None:
        _leave_the_world()
        os.environ.update(WORLD_SIZE=str(case["world_size"]), RANK="0", LOCAL_RANK="0")
        os.environ.update(MASTER_ADDR="::1", MASTER_PORT="0")  # the pretend world opens no socket
        path = next(iter(case["files"]))
        if path == "config.py":
            _initialize(path)
        else:
            runpy.run_path(path, run_name="__main__")

    return judge


def _leave_the_world() -> None:
    """Forget the last case's process groups and parallel context."""
    import torch.distributed as dist
    from colossalai.legacy.context.random import reset_seeds
    from colossalai.legacy.core import global_context
    from colossalai.legacy.global_variables import tensor_parallel_env

    if dist.is_initialized():
        dist.destroy_process_group()
    type(global_context).__init__(global_context)
    tensor_parallel_env.load()
    reset_seeds()


def _skip_what_needs_other_ranks() -> None:
    """No other stage answers, so a pipeline only checks and splits its batch."""
    from colossalai.booster.plugin.hybrid_parallel_plugin import HybridParallelPlugin
    from colossalai.legacy.context.parallel_context import ParallelContext
    from torch.nn.parallel import DistributedDataParallel

    execute = HybridParallelPlugin.execute_pipeline

    def split(self: Any, batches: Any, model: Any, criterion: Any, optimizer: Any = None, *_: Any) -> Any:
        if not self.enable_pipeline_parallelism:
            return execute(self, batches, model, criterion, optimizer)
        self.scheduler.forward_only = False
        optimizer.step = lambda: None
        return self.scheduler.load_batch(batches)

    HybridParallelPlugin.execute_pipeline = split
    # DDP's reducer cannot use the pretend collectives.
    DistributedDataParallel.require_backward_grad_sync = property(lambda self: False, lambda self, _: None)
    ParallelContext.detect_num_processes_on_current_node = lambda self: None


def _initialize(path: str) -> None:
    """What the usual train script does with a config, up to its first batch."""
    import contextlib

    import torch
    from colossalai import legacy
    from colossalai.legacy.core import global_context
    from colossalai.legacy.zero.init_ctx import ZeroInitContext
    from colossalai.legacy.zero.shard_utils import TensorShardStrategy

    legacy.launch_from_torch(config=path, verbose=False)
    config = global_context.config
    context: Any = contextlib.nullcontext()
    if "zero" in config:
        context = ZeroInitContext(torch.device("cpu"), TensorShardStrategy(), shard_param=True)
    with context:
        model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    optimizer = torch.optim.Adam(model.parameters())
    size = config.get("BATCH_SIZE", _BATCH)
    loader = [(torch.zeros(size, 4), torch.zeros(size))] * 8
    engine, loader, *_ = legacy.initialize(model, optimizer, torch.nn.MSELoss(), loader, verbose=False)
    if global_context.pipeline_parallel_size > 1:
        engine.schedule.load_batch(iter(loader))


if __name__ == "__main__":
    serve(prepare)
