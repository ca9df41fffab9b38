"""ColossalAI's CPU Adam kernel, built from the installed package's own source without CUDA.

Upstream builds that file against the CUDA toolkit and all of torch's headers, though its arithmetic needs
neither. Here those headers are a few lines each, so the build takes seconds, and ctypes calls the result.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import colossalai
import torch

from .. import kernels
from ..protocol import CannotRun

SOURCE = Path(colossalai.__file__).parent / "kernel/extensions/csrc/kernel/x86"
FLAGS = ("-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-mavx2", "-mfma", "-mf16c")
EMPTY_HEADERS = ("cublas_v2.h", "cuda.h", "cuda_fp16.h", "cuda_runtime_api.h", "omp.h")
TORCH_HEADER = """
#include <cmath>
#include <cstddef>
#include <x86intrin.h>
struct __half {
  unsigned short bits;
  __half(float value) : bits(_cvtss_sh(value, 0)) {}
  operator float() const { return _cvtsh_ss(bits); }
};
namespace at { constexpr int kHalf = 1; }
namespace torch {
struct Tensor {
  void *data;
  size_t size;
  int half;
  Tensor contiguous() const { return *this; }
  Tensor options() const { return *this; }
  int dtype() const { return half; }
  void *data_ptr() const { return data; }
  size_t numel() const { return size; }
};
}
namespace pybind11 {
template <class...> int init() { return 0; }
template <class> struct class_ {
  class_(int, const char *) {}
  template <class... Any> class_ &def(Any...) { return *this; }
};
}
#define PYBIND11_MODULE(name, module) static void unused_bindings(int module)
"""
ENTRY = """
#include "cpu_adam.cpp"
extern "C" void adam_step(size_t step, const float *v, bool correct, bool decoupled, torch::Tensor *t) {
  Adam_Optimizer adam(v[0], v[1], v[2], v[3], v[4], decoupled);
  adam.step(step, v[0], v[1], v[2], v[3], v[4], correct, t[0], t[1], t[2], t[3], v[5]);
}
"""


class _Tensor(ctypes.Structure):
    """The `torch::Tensor` of TORCH_HEADER, for ctypes."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("half", ctypes.c_int))


class CpuAdamKernel:
    """What `CPUAdamLoader().load().CPUAdamOptimizer` is with upstream's own build."""

    def __init__(self, *settings: Any) -> None:
        self.decoupled = bool(settings[-1])

    def step(
        self, step: int, lr: float, beta1: float, beta2: float, eps: float, decay: float, *rest: Any
    ) -> None:
        correct, *tensors, divisor = rest
        if not all(t.is_contiguous() and t.dtype in (torch.float32, torch.float16) for t in tensors):
            raise TypeError("ColossalAI's CPU Adam kernel takes only contiguous fp32 or fp16 tensors")
        views = [_Tensor(t.data_ptr(), t.numel(), t.dtype is torch.float16) for t in tensors]
        library().adam_step(
            ctypes.c_size_t(step),
            (ctypes.c_float * 6)(lr, beta1, beta2, eps, decay, divisor),
            ctypes.c_bool(bool(correct)),
            ctypes.c_bool(self.decoupled),
            (_Tensor * 4)(*views),
        )


@functools.cache
def library() -> ctypes.CDLL:
    """Load the kernel, building it at its first use."""
    if platform.machine() != "x86_64" or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        raise CannotRun("ColossalAI's CPU Adam kernel needs an x86-64 processor with AVX2, or a GPU")
    sources = b"".join((SOURCE / name).read_bytes() for name in ("cpu_adam.h", "cpu_adam.cpp"))
    digest = hashlib.sha256(sources + repr((FLAGS, TORCH_HEADER, ENTRY)).encode()).hexdigest()[:12]
    return ctypes.CDLL(str(kernels.cached(f"colossalai-cpu-adam-{digest}", _build) / "kernel.so"))


def _build(folder: Path) -> None:
    (folder / "torch").mkdir(exist_ok=True)
    (folder / "torch/extension.h").write_text(TORCH_HEADER)
    (folder / "entry.cpp").write_text(ENTRY)
    for header in EMPTY_HEADERS:
        (folder / header).touch()
    command = [os.environ.get("CXX", "c++"), *FLAGS, "-I.", f"-I{SOURCE}", "entry.cpp", "-o", "kernel.so"]
    subprocess.run(command, cwd=folder, check=True)
