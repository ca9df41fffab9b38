"""One side of a bundle, as a rank of torchrun or srun.

The launcher's processes only coordinate, through files in the shared folder. Each forks a child for
each miniature, since a framework's process groups cannot be set up twice in one process.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import layout, ranks, serving, tasks
from .catalog import drivers, running
from .protocol import (
    BUNDLE_FILE,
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
    """One process of the launcher. Rank 0 leads, and the others follow its plan."""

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
        if self.rank == 0:
            shutil.rmtree(self.folder, ignore_errors=True)
        serving.set_up(Request(native["driver"], kernels=str(root / "kernels")), root / "traces")
        if self.one_node:
            serving.stay_on_loopback()
        gpus = 0 if bundle["device"] == "cpu" else serving.count_gpus()
        self.device = "cuda" if gpus else "cpu"
        self.local_rank = self.local_rank % gpus if gpus else self.local_rank
        self.usable = min(self.world, gpus) if gpus > 1 and self.one_node else self.world
        self.usable = running().most_ranks or self.usable
        self.load = serving.loader(native["driver"], self.device)
        if not gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            self.load()

    def lead(self, stack: ExitStack) -> dict[str, Any]:
        """Check the job at full size, choose the miniatures, and tell the other ranks."""
        self.folder.mkdir(parents=True)
        shared_file = self.folder.with_name("shared.json")
        earlier = json.loads(shared_file.read_text()) if shared_file.exists() else {}
        stated = next((side["steps"] for side in self.sides.values() if side.get("steps")), None)
        horizon = None if self.native.get("steps") else earlier.get("steps") or stated
        task = Task("full-size", self.native, horizon=horizon, timeout=self.timeout)
        full = ranks.run(self.load, task, self.device, self.folder)
        self.conclude(task, full)
        minis = []
        if full.outcome == "done" and full.facts:
            # The side that runs first chooses the steps and the stand-ins for both.
            shared = layout.share([full], self._unknown())
            shared = layout.Shared(**earlier["shared"]) if earlier else shared
            _publish(shared_file, earlier or {"shared": asdict(shared), "steps": full.facts.steps})
            minis = layout.precisions(full.facts, layout.fit(full.facts, shared, self.usable))
        host = ranks.LOOPBACK if self.one_node else socket.gethostname()
        plan = {
            "launch": self.launch,
            "facts": asdict(full.facts) if full.facts else None,
            "minis": [asdict(mini) for mini in minis],
            "host": host,
            "ports": [stack.enter_context(ranks.rendezvous(host, self.folder / "store.log")) for _ in minis],
        }
        _publish(self.folder / "plan.json", plan)
        return plan

    def _unknown(self) -> list[str]:
        stated = [part for side in self.sides.values() for part in side.get("unknown", ())]
        if not running().uses_torch:
            return stated
        from .clients import unknowns

        on_torch = [side for side in self.sides.values() if drivers()[side["driver"]].uses_torch]
        return [*stated, *(part for side in on_torch for part in unknowns(side))]

    def follow(self) -> dict[str, Any]:
        def current() -> dict[str, Any] | None:
            try:
                plan = json.loads((self.folder / "plan.json").read_text())
            except (OSError, ValueError):
                return None
            return plan if plan["launch"] == self.launch else None

        plan = _poll(current, _LEAD_SECONDS)
        if plan is None:
            raise SystemExit(f"cfgx: rank 0 wrote no plan; is {self.folder} on a shared file system?")
        return plan

    def train(self, task: Task, host: str, port: int) -> None:
        assert task.mini is not None
        paths = [self.folder / f"{task.name}.rank{rank}.json" for rank in range(task.mini.world)]
        place = ranks.Place(self.rank, self.local_rank, host, port)
        work = partial(ranks.be_rank, self.load, task, self.device, place, paths[self.rank])
        alive = [ranks.fork(work, self.folder / f"{task.name}.log")]
        try:
            own = ranks.wait(
                {self.rank: (alive[0], paths[self.rank])}, alive, task.timeout, self.folder.parent
            )
            save(own, paths[self.rank])
            result = _poll(partial(_gathered, paths), task.timeout)
        finally:
            ranks.end(alive)
        if self.rank == 0:
            self.conclude(task, result or Result("crashed", "some rank left no trace"))

    def conclude(self, task: Task, result: Result) -> None:
        result.device, result.releases = self.device, tasks.releases(self.native["driver"])
        save(result, self.folder / f"{task.name}.json")
        ending = f"{result.outcome} {result.message}".strip()
        print(f"cfgx: {task.name}: {ending}. Log: {self.folder / task.name}.log", flush=True)


def _gathered(paths: list[Path]) -> Result | None:
    results = [load_result(path) for path in paths if path.exists()]
    ended = len(results) == len(paths) or any(result.outcome != "done" for result in results)
    return merge(results) if ended else None


def _poll(look: Callable[[], Any], seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while (found := look()) is None and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def _publish(path: Path, content: object) -> None:
    path.with_suffix(".part").write_text(json.dumps(content))
    path.with_suffix(".part").replace(path)


def main(root: Path, side: str) -> None:
    me = _Rank(root, side)
    with ExitStack() as stack:
        plan = me.lead(stack) if me.rank == 0 else me.follow()
        for shape, port in zip(plan["minis"], plan["ports"], strict=True):
            mini = Miniature(**shape)
            if me.rank < mini.world:
                task = Task(mini.dtype, me.native, mini, Facts(**plan["facts"]), timeout=me.timeout)
                me.train(task, plan["host"], port)
