"""Forking a task's ranks, and seeing to it that they all end."""

from __future__ import annotations

import faulthandler
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from . import kernels, tasks
from .catalog import running
from .protocol import Result, Task, load_result, merge, save

LOOPBACK = "127.0.0.1"
_PARENT = os.getppid()


def fork(work: Callable[[], object], log: Path) -> int:
    """Run `work` in a child whose output goes to `log`."""
    sys.stdout.flush()
    sys.stderr.flush()
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1)
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def linger() -> None:
    """Wait to be killed by the parent, or for the parent to be gone."""
    sys.stdout.flush()
    parent = os.getppid()
    while os.getppid() == parent != 1:
        time.sleep(0.2)


def end(pids: list[int]) -> None:
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    for pid in pids:
        os.waitpid(pid, 0)


def _keep_store(listener: socket.socket) -> None:
    from torch.distributed import TCPStore

    host, port = listener.getsockname()[:2]
    store = TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.fileno())
    linger()
    del store


@contextmanager
def rendezvous(host: str, log: Path) -> Iterator[int]:
    """Serve the ranks' store as torchrun's agent does, and give its port.

    The socket is bound first, so the port cannot be taken meanwhile and no other interface is opened.
    """
    if not running().uses_torch:
        yield 0
        return
    with socket.create_server((host, 0)) as listener:
        port = listener.getsockname()[1]
        store = fork(partial(_keep_store, listener), log)
    try:
        yield port
    finally:
        end([store])


class Place(NamedTuple):
    """Which rank a process is, and where the ranks meet."""

    rank: int
    local_rank: int
    host: str
    port: int


def be_rank(load: Callable[[], Any], task: Task, device: str, place: Place, path: Path) -> None:
    world = task.ranks
    os.environ.update(
        RANK=str(place.rank),
        LOCAL_RANK=str(place.local_rank),
        WORLD_SIZE=str(world),
        LOCAL_WORLD_SIZE=str(world),
        MASTER_ADDR=place.host,
        MASTER_PORT=str(place.port),
        TORCHELASTIC_USE_AGENT_STORE="True",
        TORCHELASTIC_RESTART_COUNT="0",
    )
    print(f"cfgx: rank {place.rank} of {world} is process {os.getpid()}", flush=True)
    result = tasks.perform(load, task, device)
    save(result, path)
    if result.outcome == "done" and world > 1:
        linger()  # leaving now would close sockets that a slower rank is still reading


def run(load: Callable[[], Any], task: Task, device: str, folder: Path) -> Result:
    """Run `task` on all of its ranks. `load` gives the driver, in each rank."""
    log = folder / f"{task.name}.log"
    paths = [folder / f"{task.name}.rank{n}.json" for n in range(task.ranks)]
    for path in (log, folder / kernels.BUILDING, *paths):
        path.unlink(missing_ok=True)
    alive: list[int] = []
    with rendezvous(LOOPBACK, log) as port:
        try:
            for rank, path in enumerate(paths):
                alive.append(
                    fork(partial(be_rank, load, task, device, Place(rank, rank, LOOPBACK, port), path), log)
                )
            own = dict(enumerate(zip(alive, paths, strict=True)))
            result = wait(own, alive, task.timeout, folder, device)
        finally:
            end(alive)
    for path in paths:
        path.unlink(missing_ok=True)
    result.log, result.device = str(log), device
    return result


def wait(
    ranks: dict[int, tuple[int, Path]],
    alive: list[int],
    timeout: float,
    folder: Path,
    device: str,
    fault_elsewhere: Path | None = None,
) -> Result:
    """Wait for each rank's process to leave its file, or for the first fault. The dead leave `alive`."""
    # NCCL fails by hanging or by aborting the process, so on a GPU neither says anything against the job.
    lost = "cannot-run" if device == "cuda" else "crashed"
    results: dict[int, Result] = {}
    started = time.monotonic()
    deadline = started + timeout
    while len(results) < len(ranks):
        time.sleep(0.02)
        _end_if_orphaned()
        if fault_elsewhere and fault_elsewhere.exists():
            return load_result(fault_elsewhere)
        arrived = {rank: path for rank, (_, path) in ranks.items() if rank not in results and path.exists()}
        if arrived and len(ranks) > 1:
            time.sleep(0.1)  # a rank that died must be seen first: the others' errors are only its echo
        for rank, (pid, path) in ranks.items():
            ended, status = os.waitpid(pid, os.WNOHANG) if pid in alive else (0, 0)
            if ended:
                alive.remove(pid)
                if not path.exists():
                    return Result(lost, f"rank {rank} {_ending(status)} before its trace was whole")
        for rank, path in sorted(arrived.items(), key=lambda item: item[1].stat().st_mtime_ns):
            results[rank] = load_result(path)
            if results[rank].outcome != "done":
                return results[rank]
        now = time.monotonic()
        if (folder / kernels.BUILDING).exists() and now < started + kernels.BUILD_SECONDS:
            deadline = now + timeout
        if now > deadline and len(results) < len(ranks):
            for pid in alive:
                os.kill(pid, signal.SIGUSR1)
                time.sleep(0.1)
            return Result(lost, f"it hung: no end after {timeout:g} s (the log has each rank's stack)")
    return merge([results[rank] for rank in ranks])


def _end_if_orphaned() -> None:
    if os.getppid() != _PARENT:
        if os.getpgrp() == os.getpid():  # the group also holds what the ranks started, such as compilers
            os.killpg(0, signal.SIGKILL)
        raise SystemExit("the process that started this run is gone")


def _ending(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    cause = ", as when memory runs out," if -code == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-code).name}{cause}"
