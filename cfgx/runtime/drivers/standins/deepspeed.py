"""What DeepSpeed needs in order to run without a GPU. It has a CPU accelerator, so this is little."""

from __future__ import annotations

from typing import Any

import cpuinfo
import deepspeed
import torch
from deepspeed.accelerator import get_accelerator

from .. import verdict
from ..protocol import CannotRun
from .heap import return_freed_blocks


def _adam(state: list[torch.Tensor], step: int, decoupled: bool, corrected: bool, *rates: float) -> None:
    verdict.note("torch arithmetic stood in for the compiled kernel of DeepSpeed's Adam")
    lr, beta1, beta2, eps, decay = rates
    weight, gradient, first, second = (tensor.detach().to(torch.float32, copy=True) for tensor in state)
    if decoupled:
        weight.add_(weight, alpha=-lr * decay)
    else:
        gradient.add_(weight, alpha=decay)
    first.lerp_(gradient, 1 - beta1)
    second.lerp_(gradient.square(), 1 - beta2)
    corrections = (1 - beta1**step, 1 - beta2**step) if corrected else (1, 1)
    weight.addcdiv_(first, (second / corrections[1]).sqrt() + eps, value=-lr / corrections[0])
    for index, value in ((0, weight), (2, first), (3, second)):
        state[index].data.copy_(value)


class _AdamKernels:
    """`fused_adam` and `cpu_adam`, which take 90 s each to compile. The optimizer classes stay real."""

    def __init__(self) -> None:
        self._decoupled: dict[int, bool] = {}

    def multi_tensor_adam(self, chunk: int, flag: Any, lists: list[list[torch.Tensor]], *values: Any) -> None:
        lr, beta1, beta2, eps, step, decoupled, corrected, decay = values
        for gradient, weight, *moments in zip(*lists, strict=True):
            _adam([weight, gradient, *moments], step, decoupled, corrected, lr, beta1, beta2, eps, decay)

    def create_adam(self, optimizer: int, *values: Any) -> None:
        self._decoupled[optimizer] = values[5]

    def destroy_adam(self, optimizer: int) -> None:
        del self._decoupled[optimizer]

    def adam_update(self, optimizer: int, step: int, *values: Any) -> None:
        _adam(list(values[6:]), step, self._decoupled[optimizer], values[5], *values[:5])

    def adam_copy_supported(self) -> bool:
        return False

    def adam_grad_scale_supported(self) -> bool:
        return False


class _MissingKernels:
    """Lets an optimizer be built, and so be checked at full size, though it cannot take a step."""

    def __getattr__(self, name: str) -> Any:
        def kernel(*_: Any, **__: Any) -> None:
            pretending = not torch.distributed.is_initialized() or torch.distributed.get_backend() == "fake"
            if not pretending and not name.startswith(("create_", "destroy_")):
                raise CannotRun(f"DeepSpeed's kernel {name} needs a GPU")

        return kernel


def _reuse_freed_layers() -> None:
    enter = deepspeed.zero.Init.__enter__

    def enter_with_mapped_blocks(self: Any) -> Any:
        return_freed_blocks()
        return enter(self)

    deepspeed.zero.Init.__enter__ = enter_with_mapped_blocks


def install() -> None:
    accelerator = get_accelerator()
    type(accelerator).is_fp16_supported = lambda self: True  # torch computes it on any CPU
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # 90 s to compile, for inference only
    adam = _AdamKernels()
    for name in ("FusedAdamBuilder", "CPUAdamBuilder"):
        accelerator.get_op_builder(name).load = lambda self, verbose=True: adam
    accelerator.get_op_builder("NotImplementedBuilder").load = lambda self, verbose=True: _MissingKernels()
    _reuse_freed_layers()
    cpuinfo.get_cpu_info = dict  # asked only for a warning, at a second's cost in every rank
