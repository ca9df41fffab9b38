"""Prepares a process to run ColossalAI, and turns what that raises into a verdict."""

from __future__ import annotations

import importlib.util
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import colossalai
import torch
import torch.distributed as dist
from colossalai.nn.optimizer.nvme_optimizer import NVMeOptimizer
from torch.testing._internal.distributed.fake_pg import FakeStore

from .. import kernels, verdict
from ..protocol import CannotRun, Refused, refusals

if TYPE_CHECKING:
    from cfgx.translator.driver_input import DriverInput


def pretend_world(size: int) -> None:
    """Make this process the first of `size` ranks, once it joins; the others exist only in name."""
    join, new_group = dist.init_process_group, dist.new_group
    os.environ.update(WORLD_SIZE=str(size), RANK="0", LOCAL_RANK="0")
    dist.init_process_group = lambda *a, **k: join("fake", rank=0, world_size=size, store=FakeStore())
    dist.new_group = lambda ranks=None, *a, **k: new_group(ranks)
    dist.get_backend = lambda group=None: "nccl" if torch.cuda.is_available() else "gloo"


def keep_kernels() -> None:
    """Have ColossalAI compile its optimizers' kernels into cfgx's cache, one process at a time."""
    from colossalai.kernel import kernel_loader
    from colossalai.kernel.extensions.base_extension import _Extension

    build = kernel_loader.KernelLoader.load

    def load(loader: Any, *args: Any, **kwargs: Any) -> Any:
        def load_in(place: object) -> Any:
            _Extension.get_jit_extension_folder_path = staticmethod(lambda: str(place))
            return build(loader, *args, **kwargs)

        return kernels.compiled(f"colossalai-{colossalai.__version__}-{type(loader).__name__}", load_in)

    kernel_loader.CPUAdamLoader.load = kernel_loader.FusedOptimizerLoader.load = load


def do_without_nvme() -> None:
    """Where tensornvme is missing, keep in memory what Adam would put on the disk, and say so."""
    if importlib.util.find_spec("tensornvme"):
        return
    create = NVMeOptimizer.__init__

    def create_in_memory(self: Any, params: Any, defaults: Any, fraction: float = 0.0, *rest: Any) -> None:
        create(self, params, defaults, 0.0 if 0 < fraction <= 1 else fraction, *rest)
        self.asked_for_nvme = fraction > 0
        if self.asked_for_nvme:
            verdict.gap("NVMe offload did not run: it needs tensornvme.")

    NVMeOptimizer.__init__ = create_in_memory


@contextmanager
def validation(native: DriverInput) -> Iterator[None]:
    """ColossalAI's refusals, with the line of a bare assert. A missing extra is no fault of the job."""
    try:
        with refusals():
            yield
    except Refused as refusal:
        cause = refusal.__cause__
        if isinstance(cause, ImportError) and not (cause.name or "").startswith("colossalai"):
            raise CannotRun(f"the job needs a package that is not installed ({cause})") from cause
        release = native.get("release")
        misfit = isinstance(cause, (ImportError, TypeError, AttributeError))
        if misfit and native.get("module") and release not in (None, colossalai.__version__):
            raise CannotRun(
                f"the module is for ColossalAI {release}, which is not installed ({cause})"
            ) from cause
        if isinstance(cause, AssertionError) and not str(cause):
            line = traceback.extract_tb(cause.__traceback__)[-1].line
            raise Refused(f"AssertionError: {line}") from cause
        raise
