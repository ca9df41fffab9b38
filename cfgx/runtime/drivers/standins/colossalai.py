"""What stands in for a GPU when ColossalAI runs on a CPU. Never loaded with CUDA.

The device `cpu:0` plays the GPU and plain `cpu` the host, so placement follows ColossalAI's own decisions.
Nothing here mends a defect that a GPU would meet too.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from colossalai.accelerator import CpuAccelerator, set_accelerator
from colossalai.booster.accelerator import Accelerator
from colossalai.kernel import kernel_loader
from colossalai.nn.optimizer import HybridAdam
from colossalai.shardformer.layer import normalization
from colossalai.zero import GeminiOptimizer, LowLevelZeroOptimizer
from colossalai.zero.gemini.chunk import Chunk, ChunkManager
from torch.overrides import TorchFunctionMode

from .. import verdict
from ..protocol import CannotRun
from .colossalai_adam import CpuAdamKernel
from .heap import return_freed_blocks

GPU = torch.device("cpu", 0)


def nothing(*args: Any, **kwargs: Any) -> None:
    """Stands in for a call that only orders or selects work on a GPU."""


class IdleStream:
    """A CPU does everything in order, so there is nothing to wait for."""

    wait_stream = synchronize = staticmethod(nothing)


class PretendAccelerator(CpuAccelerator):
    """ColossalAI's CPU accelerator, under the name and with the calls of its CUDA one."""

    synchronize = set_device = empty_cache = staticmethod(nothing)

    def __init__(self) -> None:
        super().__init__()
        self._name = "cuda"

    def get_current_device(self) -> Any:
        return GPU

    current_device = get_current_device

    def device_count(self) -> int:
        return 1

    def Stream(self, *args: Any, **kwargs: Any) -> IdleStream:
        return IdleStream()

    current_stream = Stream

    def stream(self, stream: Any) -> Any:
        return contextlib.nullcontext()

    def get_rng_state(self, device: Any = None) -> Any:
        return torch.get_rng_state()

    def set_rng_state(self, state: Any, device: Any = None) -> None:
        torch.set_rng_state(state)

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def autocast(self, enabled: bool = True, dtype: Any = torch.float16, cache_enabled: bool = True) -> Any:
        return torch.autocast("cpu", dtype, enabled, cache_enabled)


class _AsCuda:
    """`GPU` as Gemini's chunks must see it: they choose a side by the device's type."""

    type = "cuda"

    def __eq__(self, other: object) -> bool:
        return bool(other == GPU)


@functools.cache
def install() -> None:
    """Put the stand-ins in place, once: those of the legacy engine ask for them too."""
    set_accelerator(PretendAccelerator())
    _replace_cuda_calls()
    _replace_kernels()
    _teach_gemini_the_two_sides()
    _mark_where_zero_puts_masters()
    _scale_as_the_fused_kernel_does()
    _keep_sends_alive()


def _replace_cuda_calls() -> None:
    torch.cuda.set_device = torch.cuda.synchronize = torch.Tensor.record_stream = nothing
    torch.cuda.current_device = lambda: GPU
    torch.Tensor.cuda = lambda self, *args, **kwargs: self
    torch.cuda.amp.GradScaler = functools.partial(torch.amp.GradScaler, "cpu")
    torch.distributed.is_hccl_available = lambda: False
    torch.distributed.Backend.HCCL = "hccl"  # looked up only when the backend is not NCCL
    Accelerator.configure_model = lambda self, model: model
    empty = torch.empty
    torch.empty = lambda *args, pin_memory=False, **kwargs: empty(*args, **kwargs)


def _replace_kernels() -> None:
    def multi_tensor_adam(chunk: int, overflow: Any, lists: Any, *settings: Any) -> None:
        verdict.note("ColossalAI's CPU Adam kernel stood in for FusedAdam's CUDA kernel.")
        lr, beta1, beta2, eps, step, decoupled, correct, decay, divisor = settings
        for gradient, weight, *moments in zip(*lists, strict=True):
            wide = [tensor.float() for tensor in (weight, gradient, *moments)]
            CpuAdamKernel(decoupled).step(step, lr, beta1, beta2, eps, decay, correct, *wide, divisor)
            for tensor, updated in zip((weight, gradient, *moments), wide, strict=True):
                tensor.copy_(updated)

    def needs_gpu(*args: Any, **kwargs: Any) -> None:
        raise CannotRun("this optimizer exists only as a CUDA kernel, so it needs a GPU")

    cpu_adam = SimpleNamespace(CPUAdamOptimizer=CpuAdamKernel)
    cuda_only = dict.fromkeys(("multi_tensor_l2norm", "multi_tensor_lamb", "multi_tensor_sgd"), needs_gpu)
    fused = SimpleNamespace(multi_tensor_adam=multi_tensor_adam, **cuda_only)
    kernel_loader.CPUAdamLoader.load = lambda self: cpu_adam
    kernel_loader.FusedOptimizerLoader.load = lambda self: fused
    kernel_loader.FlashAttentionSdpaCudaExtension.is_available = lambda self: True
    normalization.FusedRMSNorm.from_native_module = normalization.RMSNorm.from_native_module


def _teach_gemini_the_two_sides() -> None:
    def as_cuda(device: Any) -> Any:
        return _AsCuda() if device == GPU else device

    create: Callable[..., None] = Chunk.__init__
    shard_move: Callable[..., None] = Chunk.shard_move
    move_chunk: Callable[..., None] = ChunkManager.move_chunk

    def create_chunk(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        if self.count_id == 0:
            return_freed_blocks()
        self.shard_device = as_cuda(self.shard_device)

    Chunk.__init__ = create_chunk
    Chunk.shard_move = lambda self, device, *a, **k: shard_move(self, as_cuda(device), *a, **k)
    ChunkManager.move_chunk = lambda self, chunk, device, *a, **k: move_chunk(
        self, chunk, as_cuda(device), *a, **k
    )


class _MarkMoves(TorchFunctionMode):
    """A tensor does not keep the index of a CPU device, so the side that it was sent to is noted on it."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.to and isinstance(args[-1], (str, torch.device)):
            result.on_host = torch.device(args[-1]) != GPU
        return result


def _mark_where_zero_puts_masters() -> None:
    create = LowLevelZeroOptimizer._create_master_param_current_rank

    def create_marked(self: Any, parameters: Any) -> Any:
        with _MarkMoves():
            return create(self, parameters)

    LowLevelZeroOptimizer._create_master_param_current_rank = create_marked


def _scale_as_the_fused_kernel_does() -> None:
    """Gemini clips through HybridAdam's `div_scale`, which for bf16 only the GPU kernel honours.

    So it is applied here to what is on the pretend GPU. What is offloaded goes without, as it really does.
    """
    point, step = GeminiOptimizer._set_grad_ptr, HybridAdam.step

    def point_and_mark(self: Any) -> None:
        point(self)
        for parameter, chunk in self.param_to_chunk16.items():
            parameter.on_host = chunk.device_type == "cpu"

    def scale_and_step(self: Any, closure: Any = None, div_scale: float = -1) -> Any:
        parameters = [
            each for group in self.param_groups for each in group["params"] if each.grad is not None
        ]
        for parameter in parameters if div_scale > 0 else ():
            if parameter.grad.dtype is torch.bfloat16 and not getattr(parameter, "on_host", True):
                parameter.grad.div_(div_scale)
        return step(self, closure, div_scale)

    GeminiOptimizer._set_grad_ptr, HybridAdam.step = point_and_mark, scale_and_step


def _keep_sends_alive() -> None:
    """The interleaved schedule drops the handles of its sends. NCCL then still sends; gloo does not."""
    start = torch.distributed.batch_isend_irecv
    started: list[Any] = []

    def start_and_keep(operations: Any) -> Any:
        started.append(start(operations))
        return started[-1]

    torch.distributed.batch_isend_irecv = start_and_keep
