"""The further stand-ins that ColossalAI's legacy engine needs on a CPU. Never loaded with CUDA."""

from __future__ import annotations

import contextlib
import inspect
import textwrap
from typing import Any

import torch
import torch.distributed as dist
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.context.parallel_context import ParallelContext
from colossalai.legacy.context.random import add_seed, set_mode
from colossalai.legacy.zero.gemini.tensor_placement_policy import CUDATensorPlacementPolicy
from colossalai.legacy.zero.init_ctx.init_context import ZeroContextConfig
from colossalai.legacy.zero.sharded_model.zero_hook import ZeroHook
from torch.nn.parallel import DistributedDataParallel

from . import colossalai as common


def install() -> None:
    common.install()
    _use_gloo()
    _replace_cuda_calls()
    _track_seeds()
    # What these assert of a job is only that its tensors are on CUDA.
    _drop_asserts(ZeroHook, "pre_fwd_exec")
    _drop_asserts(ZeroHook, "pre_bwd_exec")
    _drop_asserts(ZeroContextConfig, "__post_init__")
    base = CUDATensorPlacementPolicy.__mro__[1]
    CUDATensorPlacementPolicy.__init__ = lambda self, **kwargs: base.__init__(self, common.GPU, **kwargs)


def _use_gloo() -> None:
    join, wrap = dist.init_process_group, DistributedDataParallel.__init__

    def join_on_gloo(backend: str | None = None, *args: Any, **kwargs: Any) -> None:
        join("gloo" if backend == "nccl" else backend, *args, **kwargs)

    dist.init_process_group = join_on_gloo
    # NCCL takes any shape of the right size.
    dist._reduce_scatter_base = lambda out, whole, **k: dist.reduce_scatter_tensor(out, whole.flatten(), **k)
    DistributedDataParallel.__init__ = lambda self, *args, device_ids=None, **kwargs: wrap(
        self, *args, **kwargs
    )


def _replace_cuda_calls() -> None:
    torch.cuda.FloatTensor, torch.cuda.IntTensor = torch.FloatTensor, torch.IntTensor
    torch.cuda.Stream = torch.cuda.current_stream = common.IdleStream
    torch.cuda.stream = contextlib.nullcontext
    torch.cuda.reset_peak_memory_stats = lambda device=None: None
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = torch.get_rng_state, torch.set_rng_state

    def cuda_type(self: Any, *args: Any, **kwargs: Any) -> Any:
        found = torch.Tensor.type(self, *args, **kwargs)
        return found.replace("torch.", "torch.cuda.") if isinstance(found, str) else found

    torch.nn.Parameter.type = cuda_type


def _track_seeds() -> None:
    """The tensor-parallel layers switch between seeds that are registered only where there is CUDA."""
    set_seed = ParallelContext.set_seed

    def set_tracked_seed(self: Any, seed: int) -> None:
        set_seed(self, seed)
        add_seed(ParallelMode.DATA, seed)
        add_seed(ParallelMode.TENSOR, seed)
        set_mode(ParallelMode.DATA)

    ParallelContext.set_seed = set_tracked_seed


def _drop_asserts(owner: type, name: str) -> None:
    """Compile a method's own source again as `python -O` would."""
    method = getattr(owner, name)
    defined: dict[str, Any] = {}
    source = textwrap.dedent(inspect.getsource(method))
    exec(compile(source, f"<{owner.__name__}.{name}>", "exec", optimize=1), method.__globals__, defined)
    setattr(owner, name, defined[name])
