"""A request from start to end: choose the device, import the framework once, and fork for each task."""

from __future__ import annotations

import gc
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from . import ranks, tasks
from .catalog import running
from .protocol import Request, Result, Task, save


def count_gpus() -> int:
    """Asked in a child, since a process that has touched CUDA cannot fork."""
    if not running().uses_torch:
        return 0
    import torch

    if not torch.backends.cuda.is_built():
        return 0
    child = ranks.fork(
        lambda: os._exit(torch.cuda.is_available() and 1 + torch.cuda.device_count()), Path(os.devnull)
    )
    return max(0, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) - 1)


def set_up(request: Request, folder: Path) -> None:
    """The variables that must be in place before torch is imported."""
    folder.mkdir(parents=True, exist_ok=True)
    kernels = request.kernels or str(folder / "kernels")
    os.environ.update(CFGX_RUN_FOLDER=str(folder), CFGX_KERNELS=kernels, HF_HUB_OFFLINE="1")
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ.update(CFGX_DRIVER=request.driver, TORCHDYNAMO_DISABLE="1")
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])


def stay_on_loopback() -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)


def loader(driver: str, device: str) -> Callable[[], Any]:
    return cache(lambda: tasks.load_driver(driver, device))


def _incoming(request: Request) -> Iterator[Task]:
    yield from request.tasks
    while request.serve and (line := sys.stdin.readline()):
        yield Task.from_json(json.loads(line))


def serve(request: Request, folder: Path, replies: TextIO) -> None:
    """Reply with one line when ready, and with one after each task."""
    stay_on_loopback()
    gpus, device, missing = 0, "cpu", ""
    load = loader(request.driver, device)
    gc.disable()  # collecting during these imports finds nothing and takes a fifth of their time
    try:
        gpus = 0 if request.device == "cpu" else count_gpus()
        if gpus:
            device, load = "cuda", loader(request.driver, "cuda")
        if request.device == "cuda" and not gpus:
            missing = "no GPU was found"
        elif device == "cpu":  # on CUDA each rank imports for itself: the frameworks touch it on import
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            load()
    except Exception as error:
        traceback.print_exc()
        missing = f"{sys.executable} cannot import the framework ({type(error).__name__}: {error})"
    gc.freeze()
    gc.enable()
    releases = tasks.releases(request.driver)
    print(json.dumps({"device": device, "gpus": gpus}), file=replies, flush=True)
    for task in _incoming(request):
        result = Result("cannot-run", missing) if missing else ranks.run(load, task, device, folder)
        result.releases = releases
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
