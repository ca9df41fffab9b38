"""The processes that share a conversion under torchrun or srun. One alone needs no torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from heapq import heapreplace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cfgx.base.findings import CfgxError

from .messages import error_from_json

Value = TypeVar("Value")
_LONGEST_WAIT = timedelta(days=1)  # for the rank with the slowest disk


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1

    def each(self, work: Callable[[], Value]) -> list[Value]:
        """Every rank's result. An error on one rank is raised on all."""
        if self.size == 1:
            return [work()]
        import torch.distributed as dist

        outcome: tuple[Value | None, dict[str, object] | None]
        try:
            outcome = work(), None
        except CfgxError as error:
            outcome = None, error.to_json()
        outcomes: list[Any] = [None] * self.size
        with _talking():
            dist.all_gather_object(outcomes, outcome)
        for _, failure in outcomes:
            if failure:
                raise error_from_json(failure)
        return [value for value, _ in outcomes]

    def first(self, work: Callable[[], Value]) -> Value:
        """Rank 0 does it, and all get its result."""
        results: list[Any] = self.each(work if self.rank == 0 else lambda: None)
        value: Value = results[0]
        return value

    def share(self, entries: Sequence[Value], size: Callable[[Value], int]) -> list[Value]:
        """This rank's entries, in their order. All ranks get about the same size."""
        loads = [(0, rank) for rank in range(self.size)]
        own = []
        for index in sorted(range(len(entries)), key=lambda index: -size(entries[index])):
            load, rank = loads[0]
            heapreplace(loads, (load + size(entries[index]), rank))
            if rank == self.rank:
                own.append(index)
        return [entries[index] for index in sorted(own)]


def own_rank() -> Ranks:
    """An sbatch script has SLURM_NTASKS too, though it runs once. So the step's count is the one to ask."""
    if _has_address():
        return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    if {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"} <= os.environ.keys():
        return Ranks(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_TASKS"]))
    return Ranks()


@contextmanager
def joined(output: Path) -> Iterator[Ranks]:
    """srun names no address, so its ranks meet in a file beside the output, which they share anyway."""
    ranks = own_rank()
    if ranks.size == 1:
        yield ranks
        return
    import torch.distributed as dist

    # A requeued job has the same number, and may find the file of its first start.
    step = ".".join(os.environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID"))
    stem, method = f".{output.name}.ranks-", "env://"
    if not _has_address():
        output.parent.mkdir(parents=True, exist_ok=True)
        method = f"file://{output.with_name(stem + step)}"
    if ranks.rank == 0:
        print(f"sharing the checkpoint among {ranks.size} ranks", file=sys.stderr, flush=True)
    with _talking():
        dist.init_process_group("gloo", method, _LONGEST_WAIT, world_size=ranks.size, rank=ranks.rank)
    try:
        yield ranks
        for path in output.parent.iterdir():  # torch removes this start's, but not those of a killed one
            if path.name.startswith(stem) and path.name != stem + step:
                path.unlink(missing_ok=True)
    finally:
        dist.destroy_process_group()


def _has_address() -> bool:
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        hint = "Check that rank's output. Run the command again to resume where it stopped."
        raise CfgxError("rank-lost", f"cannot reach another rank: {error}", hint=hint) from error
