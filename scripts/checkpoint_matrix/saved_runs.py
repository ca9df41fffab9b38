"""Megatron runs that were saved elsewhere, continued as their user would."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import cfgx
from scripts.job_matrix.__main__ import CellError, copy_run

from .cases import FRAMEWORKS, TOLERANCES
from .cells import Cell, attempt, convert, loss_gap
from .starting import Metrics

Start = Callable[[Path, str], Metrics]


def cells(run: Path, folder: Path, start: Start) -> Iterator[Cell]:
    copy_run(run, folder)
    for target in [each for each in FRAMEWORKS if each != "megatron"]:
        yield attempt("saved run", run.name, target, partial(_continue, folder, target, start))


def _continue(folder: Path, target: str, start: Start) -> str:
    stated = json.loads((folder / "expected.json").read_text())
    steps = enumerate(zip(stated["loss"], stated["lr"], strict=True), 1)
    expected = [{"step": step, "loss": loss, "lr": lr} for step, (loss, lr) in steps]
    with chdir(folder):
        dtype = cfgx.show("run.sh").plan.precision.dtype
        convert(Path("run.sh"), target, Path(target), checkpoint="checkpoint")
    try:
        metrics = start(folder / target, "output")
    except subprocess.TimeoutExpired as error:
        raise CellError(str(error)) from error
    tolerance = TOLERANCES["fp32" if dtype == "fp32" else "bf16"]
    gap = loss_gap(expected[stated["saved_after_step"] :], metrics, tolerance)
    return f"steps {metrics[0]['step']} to {metrics[-1]['step']} within {gap:.1e}"
