"""What the drivers that run DeepSpeed's engine share: DeepSpeed's own, and the Trainer's."""

from __future__ import annotations

import importlib
import os
from contextlib import suppress
from typing import Any

# DeepSpeed imports these on first use, which would cost every rank seconds.
_IMPORTED_LATE = (
    "deepspeed.runtime.zero.muon.muon_optimizer",
    "deepspeed.runtime.zero.muon.original_muon",
    "deepspeed.runtime.zero.stage3",
    "deepspeed.module_inject.auto_tp",
    "torch._dynamo",
)


def prepare(device: str) -> None:
    os.environ["DS_ACCELERATOR"] = device
    from .. import tiny

    importlib.import_module("deepspeed")
    for name in _IMPORTED_LATE:
        with suppress(ImportError):
            importlib.import_module(name)
    tiny.model()
    if device == "cpu":
        from ..standins import deepspeed as standins

        standins.install()
    else:
        _keep_kernels()


def _keep_kernels() -> None:
    """Have DeepSpeed compile its kernels into cfgx's cache, one process at a time."""
    import deepspeed
    from deepspeed.ops.op_builder.builder import OpBuilder

    from .. import kernels

    build = OpBuilder.jit_load

    def jit_load(builder: Any, *args: Any, **kwargs: Any) -> Any:
        def load(place: object) -> Any:
            os.environ["TORCH_EXTENSIONS_DIR"] = str(place)
            return build(builder, *args, **kwargs)

        return kernels.compiled(f"deepspeed-{deepspeed.__version__}-{builder.name}", load)

    OpBuilder.jit_load = jit_load
