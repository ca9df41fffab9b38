"""Whether this machine's GPUs can be used, and which errors are theirs rather than the job's."""

from __future__ import annotations

import json
import os
import select
import signal
from collections.abc import Callable
from typing import NamedTuple

from .protocol import CannotRun

LEAST_FREE = 2 << 30
"""Bytes, for both sides' contexts, NCCL's buffers and the miniature."""
_NEARLY_FULL = 256 << 20
_BF16_FROM = (8, 0)
_SURVEY_SECONDS = 120.0


class Gpu(NamedTuple):
    """A GPU that this process sees."""

    number: int
    uuid: str = ""
    trouble: str = ""
    """Why it cannot be used, if it cannot."""


def survey(local_rank: int | None = None) -> list[Gpu]:
    """All GPUs, or that rank's own. Asked in a child, since a process that has touched CUDA cannot fork."""
    import torch

    return in_child(lambda: _look(local_rank), _SURVEY_SECONDS) if torch.backends.cuda.is_built() else []


def in_child(look: Callable[[], list[Gpu]], seconds: float) -> list[Gpu]:
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, json.dumps(look()).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        if not select.select([pipe], [], [], seconds)[0]:
            os.kill(child, signal.SIGKILL)  # no waiting: a process stuck in the driver may never end
            return [Gpu(0, trouble=f"CUDA did not answer within {seconds:g} s")]
        answer = pipe.read()
    os.waitpid(child, 0)
    return (
        [Gpu(*each) for each in json.loads(answer)] if answer else [Gpu(0, trouble="CUDA crashed at start")]
    )


def _look(local_rank: int | None) -> list[Gpu]:
    import torch

    if not torch.cuda.device_count():  # NVML counts, so this also sees GPUs whose driver is too old
        return []
    try:
        torch.cuda.init()
    except Exception as error:
        return [Gpu(0, trouble=f"CUDA {torch.version.cuda} does not start ({_headline(error)})")]
    if not torch.distributed.is_nccl_available():
        return [Gpu(0, trouble="this torch has no NCCL")]
    count = torch.cuda.device_count()
    return [_try(number) for number in (range(count) if local_rank is None else [local_rank % count])]


def _try(number: int) -> Gpu:
    """Run a kernel: that fails on a card that torch has no code for, or that another process holds."""
    import torch

    card = torch.cuda.get_device_properties(number)
    name, uuid = f"GPU {number} ({card.name})", str(getattr(card, "uuid", number))
    try:
        with torch.cuda.device(number):
            torch.ones(8, device="cuda").sum().item()
            free = torch.cuda.mem_get_info()[0]
    except Exception as error:
        capability = f"compute capability {card.major}.{card.minor}"
        return Gpu(number, uuid, f"{name}, of {capability}, cannot be used ({_headline(error)})")
    if free < LEAST_FREE:
        return Gpu(number, uuid, f"{name} is busy: {free >> 20} MiB are free, of {LEAST_FREE >> 20} needed")
    return Gpu(number, uuid)


def usable(found: list[Gpu]) -> list[Gpu]:
    return [gpu for gpu in found if not gpu.trouble]


def trouble(found: list[Gpu]) -> str:
    """Why none of them can be used. Empty where one can, and where there is none."""
    return found[0].trouble if found and not usable(found) else ""


def show_only(chosen: list[Gpu]) -> None:
    """Hide the others from the ranks, which then number these from 0."""
    stated = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [stated.split(",")[gpu.number] if stated else str(gpu.number) for gpu in chosen]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)


def demand(dtype: str) -> None:
    """In a rank, once it has chosen its GPU."""
    if dtype == "bf16" and (reason := _without_bf16()):
        raise CannotRun(reason)


def _without_bf16() -> str:
    import torch

    major, minor = torch.cuda.get_device_capability()
    if (major, minor) >= _BF16_FROM:
        return ""
    return f"the GPU has no bf16, since its compute capability is {major}.{minor}"


def fault(error: BaseException, dtype: str | None) -> str:
    """In a rank that `error` ended: how the GPU is to blame, if it is. At full size `dtype` is not known."""
    import torch

    kinds = {
        torch.cuda.OutOfMemoryError: "the GPU ran out of memory",
        torch.distributed.DistError: "NCCL failed",
        getattr(torch, "AcceleratorError", torch.cuda.CudaError): "CUDA failed",
    }
    link: BaseException | None = error
    while link is not None:  # a framework's refusal may only wrap it
        if isinstance(link, CannotRun):
            return str(link)
        if said := next((words for kind, words in kinds.items() if isinstance(link, kind)), None):
            return f"{said} ({_headline(link)})"
        link = link.__cause__
    try:
        # cuBLAS reports a lack of memory as a plain RuntimeError.
        if torch.cuda.mem_get_info()[0] < _NEARLY_FULL:
            return f"the GPU's memory is full ({_headline(error)})"
    except Exception as later:
        return f"CUDA failed ({_headline(later)})"
    if dtype is None and (reason := _without_bf16()):
        return f"{reason}, which may be the cause ({_headline(error)})"
    return ""


def _headline(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
