"""What has the Trainer take its GPU paths on a CPU.

Left alone, Accelerate turns FSDP and fp16 off on a CPU without a word, and the job would run as fp32 DDP.
Here only its choice of device is answered for it: the wrapping, sharding and casting stay its own.
"""

from __future__ import annotations

import os
from typing import Any

import torch
from accelerate import Accelerator, DistributedType, PartialState
from accelerate.utils import FullyShardedDataParallelPlugin
from torch.distributed.fsdp import CPUOffloadPolicy
from transformers import training_args

from .. import verdict


def install() -> None:
    os.environ.update(ACCELERATE_TORCH_DEVICE="cpu", ACCELERATE_BYPASS_DEVICE_MAP="true")  # no device_ids
    training_args.is_torch_bf16_gpu_available = lambda: True
    choose, start = PartialState._prepare_backend, Accelerator.__init__
    set_offload = FullyShardedDataParallelPlugin.set_cpu_offload

    def choose_as_on_gpus(self: Any, cpu: bool = False, *args: Any, **kwargs: Any) -> Any:
        if cpu:  # the job itself asks for the CPU, and gets what that brings
            return choose(self, cpu, *args, **kwargs)
        verdict.note("Accelerate was told that gloo ranks are GPUs, since it shards only there")
        return "gloo", DistributedType.MULTI_GPU

    def start_with_fp16(self: Any, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        by_torch = self.distributed_type in (DistributedType.MULTI_GPU, DistributedType.FSDP)
        if by_torch and self.state.mixed_precision == "fp16":
            self.native_amp, self.scaler = True, torch.amp.GradScaler("cpu")

    def set_unpinned_offload(self: Any) -> None:
        set_offload(self)
        if isinstance(self.cpu_offload, CPUOffloadPolicy):
            self.cpu_offload.pin_memory = False

    PartialState._prepare_backend = choose_as_on_gpus
    Accelerator.__init__ = start_with_fp16
    FullyShardedDataParallelPlugin.set_cpu_offload = set_unpinned_offload
