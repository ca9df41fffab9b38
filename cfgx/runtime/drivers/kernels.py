"""Native kernels, compiled once and kept beside the environment."""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from .protocol import CannotRun

Kernel = TypeVar("Kernel")
BUILD_SECONDS = 1200.0
BUILDING = "building"
"""While a file of this name is in the run's folder, the task's clock stands still."""


def folder() -> Path:
    import torch

    path = Path(os.environ["CFGX_KERNELS"]) / f"{sys.implementation.cache_tag}-torch-{torch.__version__}"
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def building(name: str) -> Iterator[Path]:
    """Hold the folder of the kernel `name` against every other process, with a compiler at hand."""
    compiler = os.environ.get("CXX", "c++")
    if not shutil.which(compiler):
        raise CannotRun(f"the kernel {name} needs a C++ compiler, and {compiler} was not found; install g++")
    place = folder() / name
    place.mkdir(exist_ok=True)
    marker = Path(os.environ.get("CFGX_RUN_FOLDER", place)) / BUILDING
    # The system drops this lock with its holder. So a `lock` file of torch's that is found under it
    # was left by a killed build, and torch would wait on it for ever.
    with open(place.with_name(f"{name}.flock"), "w") as lock:
        marker.write_text(name)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            marker.write_text(name)
            for stale in (place / "lock", *place.glob("*/lock")):
                stale.unlink(missing_ok=True)
            yield place
        finally:
            marker.unlink(missing_ok=True)


def find_toolkit() -> None:
    """torch takes the toolkit to be where nvcc is on the PATH, which is wrong for a link or a wrapper."""
    nvcc = shutil.which("nvcc")
    if not nvcc or {"CUDA_HOME", "CUDA_PATH"} & os.environ.keys():
        return
    for home in (Path(nvcc).parents[1], Path(nvcc).resolve().parents[1], Path("/usr/local/cuda")):
        if (home / "include" / "cuda_runtime.h").exists():
            os.environ["CUDA_HOME"] = str(home)
            return


def compiled(name: str, load: Callable[[Path], Kernel]) -> Kernel:
    """A framework's own just-in-time build. A machine that cannot make it says nothing against the job."""
    _add_cuda_headers()
    with building(name) as place:
        try:
            return load(place)
        except Exception as error:
            raise _failure(name, error) from error


def _add_cuda_headers() -> None:
    """torch's headers include those of cuSPARSE and cuBLAS, which a toolkit may lack but torch's wheels hold.

    The compiler searches this variable last, so the toolkit's own headers, which match its nvcc, still win.
    """
    wheels = [str(found) for entry in sys.path for found in sorted(Path(entry).glob("nvidia/*/include"))]
    stated = os.environ.get("CPLUS_INCLUDE_PATH", "").split(os.pathsep)
    os.environ["CPLUS_INCLUDE_PATH"] = os.pathsep.join(dict.fromkeys(filter(None, [*stated, *wheels])))


def _failure(name: str, error: Exception) -> CannotRun:
    """With the compiler's first complaint, since torch's message opens with the whole command line."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    cause = next((line for line in lines if "error:" in line or "fatal" in line), lines[0])
    return CannotRun(f"the kernel {name} did not compile ({cause.strip()})")


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The folder in which `build(folder)` has once run to its end. Put the source's release in `name`."""
    done = folder() / name / "built"
    if not done.exists():
        with building(name) as place:
            if not done.exists():
                try:
                    build(place)
                except Exception as error:
                    raise _failure(name, error) from error
                done.touch()
    return done.parent
