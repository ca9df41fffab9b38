"""Compile one object of an optimizer kernel for sm_90, as a smoke run on a GPU would. No GPU is needed.

    ~/.cache/cfgx/frameworks/bin/python -m scripts.compile_kernels [KERNEL...]

It needs nvcc. The framework writes the build, through cfgx's hooks; only the GPU's answers are stood in for.
Nothing is linked or run.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from cfgx.runtime.drivers import serving
from cfgx.runtime.drivers.protocol import Request


class Compiled(BaseException):
    """Ends a build once its object exists."""


def deepspeed_adam():
    from deepspeed.ops.op_builder import FusedAdamBuilder

    from cfgx.runtime.drivers import ds_engine

    ds_engine._keep_kernels()
    FusedAdamBuilder().load()


def colossalai_loader(name):
    from colossalai.kernel import kernel_loader

    from cfgx.runtime.drivers.colossalai_shared import process

    process.keep_kernels()
    with (
        mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)),
        mock.patch("torch.cuda.get_arch_list", return_value=["sm_90"]),
    ):
        getattr(kernel_loader, name)().load()


KERNELS = {
    "deepspeed": (deepspeed_adam, "multi_tensor_adam.cuda.o"),
    "colossalai": (lambda: colossalai_loader("FusedOptimizerLoader"), "multi_tensor_adam_kernel.cuda.o"),
    "colossalai-cpu": (lambda: colossalai_loader("CPUAdamLoader"), "cpu_adam.o"),
}


def compile_object(name):
    load, target = KERNELS[name]

    def build(folder, *_, **__):
        subprocess.run(["ninja", "-v", "-j1", target], cwd=folder, check=True)
        raise Compiled((Path(folder) / target).stat().st_size)

    started = time.monotonic()
    try:
        with mock.patch("torch.utils.cpp_extension._run_ninja_build", build):
            load()
    except Compiled as size:
        print(f"{name}: {target}, {size} bytes, in {time.monotonic() - started:.0f} s", flush=True)
    else:
        sys.exit(f"{name}: the framework has this kernel prebuilt")


if __name__ == "__main__":
    os.environ.update(TORCH_CUDA_ARCH_LIST="9.0", FORCE_CUDA="1", DS_ACCELERATOR="cuda", DS_NVCC_THREADS="1")
    with tempfile.TemporaryDirectory() as scratch:
        serving.set_up(Request("reference"), Path(scratch))
        for kernel in sys.argv[1:] or KERNELS:
            compile_object(kernel)
