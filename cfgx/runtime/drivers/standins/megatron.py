"""What Megatron asks of a GPU, answered by the CPU. Never loaded where CUDA is available.

Only placement, streams, random state and kernel warm-up are replaced: no arithmetic, collective, optimizer or
schedule.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from megatron.core.tensor_parallel import random as megatron_random
from megatron.core.transformer import multi_latent_attention
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.moe import token_dispatcher
from megatron.training import training

_CPU = torch.device("cpu")
_FACTORIES = (
    "arange", "as_tensor", "empty", "empty_like", "full", "ones", "ones_like", "rand", "randn", "tensor",
    "zeros", "zeros_like",
)  # fmt: skip


class _Queue:
    """A stream or an event. Work on the CPU is done when its call returns, so nothing is waited for."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def _done(self, *args: object, **kwargs: object) -> "_Queue":
        return self

    record = record_event = synchronize = wait = wait_event = wait_stream = query = _done


@functools.cache
def install() -> None:
    _answer_for_the_device()
    _place_on_the_cpu()
    _look_like_device_memory()
    _keep_reductions_in_order()
    _do_without_transformer_engine()
    megatron_random._get_cuda_rng_state = lambda *args, **kwargs: torch.get_rng_state()
    megatron_random._set_cuda_rng_state = lambda state, *args, **kwargs: torch.set_rng_state(state)
    training.set_jit_fusion_options = training.warmup_training_kernels = _returning(None)


def _returning(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _caller() -> str:
    """The module that called the stand-in which asks."""
    return sys._getframe(2).f_globals.get("__name__", "")


def _answer_for_the_device() -> None:
    answers = {
        # A device index, as on a GPU: RoPE and Megatron-FSDP treat a CPU device specially.
        "current_device": 0,
        "device_count": 1,
        "current_stream": _Queue(),
        "default_stream": _Queue(),
        "stream": contextlib.nullcontext(),
        "get_device_properties": SimpleNamespace(major=9, minor=0, name="CPU", total_memory=0),
        "is_current_stream_capturing": False,
    }
    answers |= dict.fromkeys(("set_device", "synchronize", "empty_cache", "manual_seed"))
    counters = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
    answers |= dict.fromkeys(counters, 0)
    for name, answer in answers.items():
        setattr(torch.cuda, name, _returning(answer))
    torch.cuda.Stream = torch.cuda.Event = _Queue
    torch.cuda.get_rng_state = lambda *args, **kwargs: torch.get_rng_state()
    torch.cuda.is_available = lambda: _caller() == "megatron.training.initialize"


def _on_the_cpu(device: object) -> object:
    named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return _CPU if named or type(device) is int else device


def _place_on_the_cpu() -> None:
    def placed(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            kwargs.pop("pin_memory", None)
            if "device" in kwargs:
                kwargs["device"] = _on_the_cpu(kwargs["device"])
            return function(*args, **kwargs)

        return call

    for name in _FACTORIES:
        setattr(torch, name, placed(getattr(torch, name)))
    torch.Tensor.new_empty = placed(torch.Tensor.new_empty)
    move = placed(torch.Tensor.to)
    torch.Tensor.to = lambda self, *args, **kwargs: move(
        self, *map(_on_the_cpu, args[:1]), *args[1:], **kwargs
    )
    torch.Tensor.cuda = lambda self, *args, **kwargs: self
    torch.Tensor.record_stream = _returning(None)


def _look_like_device_memory() -> None:
    """Megatron's optimizers sort tensors by where they live: on the GPU, but for pinned copies."""
    type_of = torch.Tensor.type

    def type_name(self: Any, *args: Any, **kwargs: Any) -> Any:
        answer = type_of(self, *args, **kwargs)
        if isinstance(answer, str) and _caller().startswith("megatron."):
            return answer.replace("torch.", "torch.cuda.")
        return answer

    def pin(self: Any) -> Any:
        self.stands_in_for_pinned = True
        return self

    def is_cuda(self: Any) -> bool:
        return _caller().endswith(".hybrid_optimizer") and not hasattr(self, "stands_in_for_pinned")

    def on_the_host(tensor: Any, as_numpy: bool = False, record_stream: bool = False) -> Any:
        return tensor.numpy() if as_numpy and torch.is_tensor(tensor) else tensor

    token_dispatcher.maybe_move_tensor_to_cpu = on_the_host
    torch.Tensor.type = type_name
    torch.Tensor.pin_memory = pin
    torch.Tensor.is_cuda = property(is_cuda)


def _do_without_transformer_engine() -> None:
    """Latent attention tells Transformer Engine's kernel its heads' widths. The plain one needs only one."""
    build = DotProductAttention.__init__

    def init(self: Any, *args: Any, k_channels: int = 0, v_channels: int = 0, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        if v_channels:
            self.hidden_size_per_partition = v_channels * self.num_attention_heads_per_partition

    DotProductAttention.__init__ = init
    for name in ("QuantizedTensor", "TELinear"):  # it asks whether things are of these classes
        if getattr(multi_latent_attention, name, None) is None:
            setattr(multi_latent_attention, name, type(name, (), {}))


def _keep_reductions_in_order() -> None:
    """NCCL runs a group's collectives one after another; gloo runs them at once, and has crashed on it."""
    reduce_scatter = torch.distributed.reduce_scatter_tensor

    def in_order(*args: Any, **kwargs: Any) -> Any:
        work = reduce_scatter(*args, **kwargs)
        if type(work) is not torch.distributed.Work:  # already done, or part of a coalesced call
            return work
        work.wait()
        return _Queue()

    torch.distributed.reduce_scatter_tensor = in_order
