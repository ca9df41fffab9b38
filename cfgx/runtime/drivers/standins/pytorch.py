"""What any job needs of torch in order to start without a GPU: gloo where it asks for NCCL."""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist


def install() -> None:
    # Megatron wraps small functions in torch.compile as it is imported, which would take minutes.
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    torch.cuda.set_device = lambda device: None
    for name in ("init_process_group", "new_group"):
        setattr(dist, name, _on_gloo(getattr(dist, name)))
    atexit.register(_let_gloo_finish)


def _let_gloo_finish() -> None:
    """Its threads free a collective's tensors late, and abort the process if Python is then ending."""
    if dist.is_initialized():
        time.sleep(0.2)


def _on_gloo(join: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(join)

    @functools.wraps(join)
    def join_on_gloo(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        if "nccl" in str(call.arguments.get("backend")).lower():
            call.arguments["backend"] = "gloo"
            call.arguments.pop("pg_options", None)
        call.arguments.pop("device_id", None)
        return join(*call.args, **call.kwargs)

    return join_on_gloo
