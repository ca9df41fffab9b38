"""Judges a job with the real DeepSpeed: it builds the engine at the job's world size and takes two updates.

One process plays rank 0 of torch's fake process group, so the numbers mean nothing. The compiled Adam kernels
have the stand-ins of `cfgx verify`; the optimizer classes are real. A case whose first file is a script is
run as it is.
"""

import gc
import importlib
import os
import runpy
import sys
from pathlib import Path

from serving import serve

SLOW_TO_IMPORT = (
    "deepspeed.module_inject.auto_ep_config",
    "deepspeed.runtime.superoffload.superoffload_stage3",
    "deepspeed.runtime.zero.muon.muon_optimizer",
    "deepspeed.runtime.zero.stage3",
    "torch._dynamo",
    "torch.testing._internal.distributed.fake_pg",
)


def prepare():
    os.environ.update(DS_ACCELERATOR="cpu", TORCHDYNAMO_DISABLE="1", RANK="0", LOCAL_RANK="0")
    sys.path.append(str(Path(__file__).parents[2] / "cfgx/runtime"))
    standins = importlib.import_module("drivers.standins.deepspeed")
    standins.install()
    # Any other kernel would take minutes to compile, and its numbers would not matter.
    for package in ("deepspeed.ops.op_builder", "deepspeed.ops.op_builder.cpu"):
        builder = importlib.import_module(f"{package}.builder").OpBuilder
        builder.load = lambda self, verbose=True: standins._MissingKernels()
    for name in SLOW_TO_IMPORT:
        importlib.import_module(name)
    gc.freeze()  # ZeRO collects garbage many times while it starts
    return judge


def judge(case):
    import deepspeed
    import torch
    from torch.testing._internal.distributed.fake_pg import FakeStore

    world, path = case["world_size"] or 1, next(iter(case["files"]))
    os.environ.update(WORLD_SIZE=str(world), LOCAL_SIZE=str(world))
    torch.distributed.init_process_group("fake", rank=0, world_size=world, store=FakeStore())
    deepspeed.init_distributed("fake")
    if path.endswith(".py"):
        sys.argv = [path, *(case["extra"] or ())]
        runpy.run_path(path, run_name="__main__")
        return
    model = torch.nn.Sequential(torch.nn.Embedding(8, 8), torch.nn.Linear(8, 8))
    # As a train script would, it brings an optimizer where the config names none.
    config = deepspeed.runtime.tensor_parallel.init_utils.load_ds_config(path)
    section = config.get("optimizer")
    optimizer = None if isinstance(section, dict) and section.get("type") else own_optimizer(model, config)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=path)
    for _ in range(2):
        engine.set_gradient_accumulation_boundary(True)
        tokens = torch.arange(4)
        engine.backward(engine(tokens).float().mean() * 2**-20)  # small enough for any loss scale
        engine.step()
    if hasattr(engine.lr_scheduler, "last_batch_iteration"):
        engine.lr_scheduler.step(3000)  # some arguments are first used after the warm-up


def own_optimizer(model, config):
    import torch
    from deepspeed.ops.adam import DeepSpeedCPUAdam
    from deepspeed.runtime.zero.config import get_zero_config

    offload = get_zero_config(config).offload_optimizer
    return (DeepSpeedCPUAdam if offload and offload.device != "none" else torch.optim.AdamW)(
        model.parameters()
    )


if __name__ == "__main__":
    serve(prepare, fork=True)
