"""One source's row of the matrix. What it must give comes from its own framework's unbroken run."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cfgx
from cfgx.checkpoints.messages import Request
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.tensors import same_bits
from cfgx.translator.continuing import job_facts
from scripts.job_matrix.__main__ import CellError

from .cases import FRAMEWORKS, RECIPE, SAVED_AFTER, TOLERANCES, Source
from .faults import FAULTS, convert_with
from .starting import ForkedRanks, Metrics

_SAVES = {"megatron": f"iter_{SAVED_AFTER:07}", "huggingface": f"checkpoint-{SAVED_AFTER}"}


class WrongRun(CellError):
    """A job ended well, and is not the run that it was to continue."""


class Cell(NamedTuple):
    kind: str
    """`direction`, `ranks`, `round trip`, or a fault's name."""
    source: str
    target: str
    passed: bool
    text: str


def loss_gap(expected: Metrics, found: Metrics, tolerance: float) -> float:
    """The largest. The losses are judged first, so that a planted fault has to show in them."""
    wanted, taken = ([line["step"] for line in lines] for lines in (expected, found))
    if taken != wanted:
        raise WrongRun(f"steps {taken}, not {wanted}")
    pairs = list(zip(expected, found, strict=True))
    gap = max(math.inf if b["loss"] is None else abs(a["loss"] - b["loss"]) for a, b in pairs)
    if gap > tolerance:
        raise WrongRun(f"{gap:.0e}")
    for one, other in pairs:
        for name in one.keys() & {"lr", "samples"}:
            if not math.isclose(one[name], other[name], rel_tol=1e-6):
                raise WrongRun(f"{name} {other[name]} at step {one['step']}, not {one[name]}")
    return gap


def attempt(kind: str, source: str, target: str, check: Callable[[], str]) -> Cell:
    try:
        return Cell(kind, source, target, True, check())
    except (CellError, cfgx.CfgxError) as error:
        return Cell(kind, source, target, False, str(error))


def convert(job: Path, target: str, output: Path, **options: object) -> Path:
    conversion = cfgx.convert(job, target, output=output, verify=False, **options)
    if not conversion.ok:
        raise CellError("; ".join(each.message for each in conversion.findings if each.severity == "error"))
    return output


class Row:
    def __init__(self, name: str, source: Source, folder: Path, ranks: ForkedRanks) -> None:
        self.name, self.source, self.folder, self._ranks = name, source, folder, ranks
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        flags = " ".join(f"{RECIPE} {source.flags}".split())
        script = folder / "run.sh"
        script.write_text(f"torchrun --nproc_per_node {source.ranks} pretrain_gpt.py {flags} --save saved\n")
        self.job = folder / "source"
        options = {"values": source.values, "engine": source.engine}
        cfgx.convert(script, source.dialect, output=self.job, verify=False, **options)
        self._expected = ranks.start(self.job, "output")[SAVED_AFTER:]
        self.saved = self.job / "output" / _SAVES.get(source.dialect, f"step-{SAVED_AFTER}")

    def cells(self) -> Iterator[Cell]:
        for target in FRAMEWORKS:
            yield attempt("direction", self.name, target, partial(self.move, target))
        if self.source.other_ranks:
            yield attempt(
                "ranks", self.name, self.source.other_ranks[0], partial(self.move, *self.source.other_ranks)
            )
        if self.source.has_round_trip:
            yield attempt("round trip", self.name, self.source.dialect, self.round_trip)
        for fault in FAULTS if self.source.has_faults else ():
            for target in FRAMEWORKS:
                yield attempt(fault, self.name, target, partial(self.plant, fault, target))

    def move(self, target: str, ranks: int | None = None) -> str:
        output = self.folder / f"{target}{ranks or ''}"
        job = convert(self.job, target, output, checkpoint=self.saved, to_world_size=ranks)
        return self._judge(self._ranks.start(job, "output"))

    def round_trip(self) -> str:
        """Through the jobs that `move` wrote."""
        job, checkpoint = self.job, self.saved
        for target in sorted(FRAMEWORKS, key=lambda each: each == self.source.dialect):
            output = self.folder / f"round-trip-{target}"
            cfgx.convert_checkpoint(checkpoint, target, output, job=[job, self.folder / target])
            job, checkpoint = self.folder / target, output
        first, last = open_checkpoint(self.saved), open_checkpoint(checkpoint)
        if first.progress != last.progress:
            raise WrongRun(f"{last.progress}, not {first.progress}")
        tensors = [(name, slot, each) for name, own in first.parameters.items() for slot, each in own.items()]
        for name, slot, tensor in tensors:
            if slot not in last.parameters.get(name, ()) or not same_bits(
                tensor, last.parameters[name][slot]
            ):
                raise WrongRun(f"the {slot} of {name} has changed")
        gap = self._judge(self._ranks.start(job, "round-trip", checkpoint=checkpoint))
        return f"{len(tensors)} tensors with the same bits; loss gap {gap}"

    def plant(self, fault: str, target: str) -> str:
        """It passes only if the job of `move` runs to its end, and the judge of that cell then objects."""
        job, name = self.folder / target, fault.replace(" ", "-")
        jobs = job_facts(cfgx.show(self.job)), job_facts(cfgx.show(job))
        checkpoint = job / f"{name}-checkpoint"
        convert_with(FAULTS[fault], Request(str(self.saved), target, str(checkpoint), *jobs))
        metrics = self._ranks.start(job, name, checkpoint=checkpoint)
        try:
            gap = self._judge(metrics)
        except WrongRun as error:
            return str(error)
        raise CellError(f"not caught: {gap}")

    def _judge(self, metrics: Metrics) -> str:
        gap = loss_gap(self._expected, metrics, TOLERANCES[self.source.dtype])
        return f"{gap:.0e}" if gap else "0"
