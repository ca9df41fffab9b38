"""A request from start to end: choose the device, import the framework once, and fork for each task."""

from __future__ import annotations

import gc
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from . import devices, gpus, kernels, ranks, tasks
from .catalog import running
from .protocol import CannotRun, Request, Result, Task, save


def find_gpus(device: str, local_rank: int | None = None) -> list[gpus.Gpu]:
    return gpus.survey(local_rank) if device != "cpu" and running().uses_torch else []


def without_gpu(found: list[gpus.Gpu]) -> str:
    """Why `--device cuda` cannot be had."""
    cause = gpus.trouble(found) or "no GPU was found"
    return f"--device cuda was given, but {cause if running().uses_torch else 'its driver uses no GPU'}"


def set_up(request: Request, folder: Path) -> None:
    """The variables that must be in place before torch is imported."""
    folder.mkdir(parents=True, exist_ok=True)
    built = request.kernels or str(folder / "kernels")
    os.environ.update(CFGX_RUN_FOLDER=str(folder), CFGX_KERNELS=built, HF_HUB_OFFLINE="1")
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ.update(CFGX_DRIVER=request.driver, TORCHDYNAMO_DISABLE="1")
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # also where the job itself asks torch for TF32
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    kernels.find_toolkit()


def stay_on_loopback() -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)


def loader(driver: str, device: str) -> Callable[[], Any]:
    @cache
    def load() -> Any:
        try:
            return tasks.load_driver(driver, device)
        except Exception as error:
            raise CannotRun(_unimportable(error)) from error

    return load


def _unimportable(error: Exception) -> str:
    return f"{sys.executable} cannot import the framework ({type(error).__name__}: {error})"


def _incoming(request: Request) -> Iterator[Task]:
    yield from request.tasks
    while request.serve and (line := sys.stdin.readline()):
        yield Task.from_json(json.loads(line))


def serve(request: Request, folder: Path, replies: TextIO) -> None:
    """Reply with one line when ready, and with one after each task."""
    stay_on_loopback()
    found: list[gpus.Gpu] = []
    device, missing = "cpu", ""
    load = loader(request.driver, device)
    gc.disable()  # collecting during these imports finds nothing and takes a fifth of their time
    try:
        found = find_gpus(request.device)
        gpus.show_only(gpus.usable(found))
        if gpus.usable(found):  # each rank then imports for itself: the frameworks touch CUDA on import
            device, load = "cuda", loader(request.driver, "cuda")
        elif request.device == "cuda":
            missing = without_gpu(found)
        else:
            load()
    except Exception as error:
        traceback.print_exc()
        missing = str(error) if isinstance(error, CannotRun) else _unimportable(error)
    gc.freeze()
    gc.enable()
    releases = tasks.releases(request.driver)
    print(json.dumps({"device": device, "gpus": len(gpus.usable(found))}), file=replies, flush=True)
    for task in _incoming(request):
        if task.start and device == "cpu" and not missing:
            with suppress(Exception):  # once for all ranks, which each report it if it fails
                tasks.load_start(load())
        result = Result("cannot-run", missing) if missing else ranks.run(load, task, device, folder)
        result.releases = releases
        if not missing and (cause := gpus.trouble(found)):
            result.notes.append(devices.on_the_cpu(cause))
        save(result, folder / f"{task.name}.json")
        reply = {"task": task.name, "outcome": result.outcome, "message": result.message, "log": result.log}
        print(json.dumps(reply), file=replies, flush=True)


def main(path: Path) -> None:
    request = Request.from_json(json.loads(path.read_text()))
    folder = (path.parent / request.folder).resolve()
    set_up(request, folder)
    # The frameworks print to standard output, which belongs to the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    serve(request, folder, replies)
