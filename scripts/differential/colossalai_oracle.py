"""Runs a script or a gpc.config on the real ColossalAI, as the first rank of a pretend world."""

from __future__ import annotations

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

    from cfgx.smoke.drivers.standins import colossalai_gpc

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
    _warm_up()

    def judge(case: dict[str, Any]) -> None:
        os.environ.update(WORLD_SIZE=str(case["world_size"]), RANK="0", LOCAL_RANK="0")
        os.environ.update(MASTER_ADDR="::1", MASTER_PORT="0")  # the pretend world opens no socket
        path = next(iter(case["files"]))
        if path == "config.py":
            _initialize(path)
        else:
            runpy.run_path(path, run_name="__main__")

    return judge


def _warm_up() -> None:
    """Import once what each case's process would import again."""
    import gc
    from importlib import import_module

    for name in ("booster", "shardformer.policies.llama", "shardformer.policies.mixtral", "legacy.zero"):
        import_module(f"colossalai.{name}")
    import_module("torch._dynamo")
    gc.freeze()


def _skip_what_needs_other_ranks() -> None:
    """No other stage answers, so a pipeline only checks and splits its batch."""
    from colossalai.booster.plugin.hybrid_parallel_plugin import HybridParallelPlugin
    from colossalai.legacy.context.parallel_context import ParallelContext

    execute = HybridParallelPlugin.execute_pipeline

    def split(self: Any, batches: Any, model: Any, criterion: Any, optimizer: Any = None, *_: Any) -> Any:
        if not self.enable_pipeline_parallelism:
            return execute(self, batches, model, criterion, optimizer)
        self.scheduler.forward_only = False
        return self.scheduler.load_batch(batches)

    HybridParallelPlugin.execute_pipeline = split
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
    serve(prepare, fork=True)
