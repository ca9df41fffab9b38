"""One side of a bundle, as a rank of torchrun or srun.

The launcher's processes only coordinate, through files in the shared folder: rank 0 gives orders, and the
others take them. Each forks a child for each miniature, since a framework's process groups cannot be set up
twice in one process.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import devices, gpus, kernels, layout, ranks, serving, tasks
from .catalog import drivers, running
from .protocol import (
    BUNDLE_FILE,
    CannotRun,
    Facts,
    Miniature,
    Request,
    Result,
    Task,
    load_result,
    merge,
    save,
    with_python_files,
)

if TYPE_CHECKING:
    from cfgx.translator.driver_input import DriverInput

_LEAD_SECONDS = 900.0  # for rank 0 to import its framework and check the job at full size


def _number(*names: str, default: int) -> int:
    return int(next((os.environ[name] for name in names if name in os.environ), default))


class _Rank:
    """One process of the launcher."""

    def __init__(self, root: Path, side: str) -> None:
        bundle = json.loads((root / BUNDLE_FILE).read_text())
        self.sides: dict[str, DriverInput] = bundle["sides"]
        native = self.sides[side]
        self.native = with_python_files(native, lambda path: str(root / path))
        self.timeout = bundle["timeout"]
        self.folder = root / "traces" / side
        self.rank = _number("RANK", "SLURM_PROCID", default=0)
        self.world = _number("WORLD_SIZE", "SLURM_NTASKS", default=1)
        self.local_rank = _number("LOCAL_RANK", "SLURM_LOCALID", default=0)
        by_slurm = self.world if _number("SLURM_NNODES", default=1) == 1 else 0
        self.one_node = _number("LOCAL_WORLD_SIZE", default=by_slurm) == self.world
        # Tells this launch's files from those of an earlier one.
        names = ("TORCHELASTIC_RUN_ID", "MASTER_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID")
        self.launch = [*map(os.environ.get, names), os.getppid() if self.one_node else None]
        serving.set_up(Request(native["driver"], kernels=str(root / "kernels")), root / "traces")
        if self.one_node:
            serving.stay_on_loopback()
        self.device: str = bundle["device"]
        self.loaders = {device: serving.loader(native["driver"], device) for device in ("cuda", "cpu")}
        self.gpu: gpus.Gpu | None = None
        self.on_cpu = False
        self.orders = 0

    def follow(self) -> None:
        while True:
            self.orders += 1
            path = self._order_file(self.rank)
            order = _poll(partial(self._take, path), _LEAD_SECONDS + 2 * self._patience("cuda"))
            if order is None:
                raise SystemExit(f"cfgx: rank 0 gave no order; is {self.folder} on a shared file system?")
            if order["do"] == "end":
                return
            self.obey(order)

    def _order_file(self, rank: int) -> Path:
        return self.folder / f"order{self.orders}.rank{rank}.json"

    def _take(self, path: Path) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            order = json.loads(path.read_text())
            if order["launch"] == self.launch:
                path.unlink()
                return order
        return None

    def _patience(self, device: str) -> float:
        return self.timeout + (kernels.BUILD_SECONDS if device == "cuda" else 0)

    def obey(self, order: dict[str, Any]) -> None:
        if order["do"] == "look":
            self.gpu = next(iter(serving.find_gpus(self.device, self.local_rank)), None)
            _publish(self.folder / f"gpu.rank{self.rank}.json", self.gpu)
        elif order["do"] == "leave the GPU":
            self.on_cpu = True
            gpus.show_only([])
            with suppress(CannotRun):  # each task then says so
                self.loaders["cpu"]()
        elif order["do"] == "train" and self.rank in order["ranks"]:
            self._train(Task.from_json(order["task"]), order)

    def _train(self, task: Task, order: dict[str, Any]) -> None:
        device, paths = order["device"], self._traces(task)
        rank, fault = order["ranks"].index(self.rank), self.folder / f"{task.name}.fault.json"
        local_rank = self.gpu.number if self.gpu and device == "cuda" else self.local_rank
        place = ranks.Place(rank, local_rank, order["host"], order["port"])
        task.native = self.native
        work = partial(ranks.be_rank, self.loaders[device], task, device, place, paths[rank])
        alive = [ranks.fork(work, self.folder / f"{task.name}.log")]
        try:
            own = {rank: (alive[0], paths[rank])}
            result = ranks.wait(own, alive, task.timeout, self.folder.parent, device, fault)
            if result.outcome != "done" and not fault.exists():  # later faults are the first one's echo
                save(result, fault)
            save(result, paths[rank])
            _poll(partial(_all_there, paths), self._patience(device))
        finally:
            ranks.end(alive)

    def _traces(self, task: Task) -> list[Path]:
        assert task.mini is not None
        return [self.folder / f"{task.name}.rank{rank}.json" for rank in range(task.mini.world)]


class _Leader(_Rank):
    """Rank 0, which also takes its own orders."""

    def lead(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        found = self._roll_call()
        seats, seen = one_for_each_gpu(found), [gpu for gpu in found if gpu]
        strict = self.device != "auto"
        shared_file = self.folder.with_name("shared.json")
        earlier = json.loads(shared_file.read_text()) if shared_file.exists() else {}
        stated = next((side["steps"] for side in self.sides.values() if side.get("steps")), None)
        horizon = None if self.native.get("steps") else earlier.get("steps") or stated
        task = Task("full-size", self.native, horizon=horizon, timeout=self.timeout)
        if self.device == "cuda" and not seats:
            full = Result("cannot-run", serving.without_gpu(seen))
        else:
            first = self._full_size(task, "cuda" if seats else "cpu")
            full = devices.full_size(first, partial(self._full_size, task, "cpu"), strict=strict)
            if cause := gpus.trouble(seen):
                full.notes.append(devices.on_the_cpu(cause))
        self._conclude(task.name, full)
        plan: dict[str, list[object]] = {"minis": [], "cuda_minis": []}
        if full.outcome == "done" and full.facts:
            # The side that runs first chooses the steps and the stand-ins for both.
            shared = layout.share([full], self._unknown())
            if earlier:  # but a side that could not build its own model is not made to train it
                first_choice = layout.Shared(**earlier["shared"])
                shared = replace(first_choice, own_model=first_choice.own_model and shared.own_model)
            _publish(shared_file, earlier or {"shared": asdict(shared), "steps": full.facts.steps})
            run, most = partial(self._miniature, full.facts, seats), running().most_ranks or self.world
            usable = 0 if self.on_cpu else len(seats)
            for mini, result in devices.miniatures(
                run, full.facts, shared, gpus=usable, ranks=most, strict=strict
            ):
                plan["cuda_minis" if result.device == "cuda" else "minis"].append(asdict(mini))
                self._conclude(devices.trace_name(mini, result.device), result)
        _publish(self.folder / "plan.json", plan)
        self._order({"do": "end"})

    def _order(self, order: dict[str, Any]) -> None:
        self.orders += 1
        for rank in range(1, self.world):
            _publish(self._order_file(rank), order | {"launch": self.launch})
        self.obey(order)

    def _roll_call(self) -> list[gpus.Gpu | None]:
        """Each rank's GPU. A rank that answers has started, so no later task's clock runs while it does."""
        self._order({"do": "look"})
        paths = [self.folder / f"gpu.rank{rank}.json" for rank in range(self.world)]
        if not _poll(partial(_all_there, paths), _LEAD_SECONDS):
            raise SystemExit(f"cfgx: some rank did not answer; is {self.folder} on a shared file system?")
        answers = (json.loads(path.read_text()) for path in paths)
        return [gpus.Gpu(*answer) if answer else None for answer in answers]

    def _move_to(self, device: str) -> None:
        if device == "cpu" and not self.on_cpu:
            self._order({"do": "leave the GPU"})

    def _full_size(self, task: Task, device: str) -> Result:
        self._move_to(device)
        return ranks.run(self.loaders[device], task, device, self.folder)

    def _miniature(self, facts: Facts, seats: list[int], mini: Miniature, device: str) -> Result:
        self._move_to(device)
        task = Task(devices.trace_name(mini, device), None, mini, facts, timeout=self.timeout)
        host = ranks.LOOPBACK if self.one_node else socket.gethostname()
        chosen = seats[: mini.world] if device == "cuda" else list(range(mini.world))
        paths, fault = self._traces(task), self.folder / f"{task.name}.fault.json"
        with ranks.rendezvous(host, self.folder / "store.log") as port:
            where = {"device": device, "ranks": chosen, "host": host, "port": port}
            self._order({"do": "train", "task": asdict(task), **where})
            # A rank of the miniature has waited for the others already.
            whole = _poll(partial(_all_there, paths), 0 if self.rank in chosen else self._patience(device))
        if fault.exists():
            result = load_result(fault)
        elif whole:
            result = merge([load_result(path) for path in paths])
        else:
            result = Result("cannot-run" if device == "cuda" else "crashed", "some rank left no trace")
        result.device = device
        return result

    def _unknown(self) -> list[str]:
        stated = [part for side in self.sides.values() for part in side.get("unknown", ())]
        if not running().uses_torch:
            return stated
        from .clients import unknowns

        on_torch = [side for side in self.sides.values() if drivers()[side["driver"]].uses_torch]
        return [*stated, *(part for side in on_torch for part in unknowns(side))]

    def _conclude(self, name: str, result: Result) -> None:
        result.releases = tasks.releases(self.native["driver"])
        save(result, self.folder / f"{name}.json")
        ending = f"{result.outcome} on {result.device} {result.message}".strip()
        print(f"cfgx: {name}: {ending}. Log: {self.folder / name}.log", flush=True)


def one_for_each_gpu(found: list[gpus.Gpu | None]) -> list[int]:
    """The ranks that train on CUDA, given each rank's GPU: NCCL refuses two ranks on one."""
    seats: dict[str, int] = {}
    for rank, gpu in enumerate(found):
        if gpu and not gpu.trouble:
            seats.setdefault(gpu.uuid, rank)
    return list(seats.values())


def _all_there(paths: list[Path]) -> bool | None:
    return all(map(Path.exists, paths)) or None


def _poll(look: Callable[[], Any], seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while (found := look()) is None and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def _publish(path: Path, content: object) -> None:
    path.with_suffix(".part").write_text(json.dumps(content))
    path.with_suffix(".part").replace(path)


def main(root: Path, side: str) -> None:
    if _number("RANK", "SLURM_PROCID", default=0) == 0:
        _Leader(root, side).lead()
    else:
        _Rank(root, side).follow()
