"""A smoke run's last stage: a written job is started, stopped and resumed, and both sides draw samples."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfgx.runtime.drivers import layout
from cfgx.runtime.drivers.protocol import Miniature, Result, Start

if TYPE_CHECKING:
    from cfgx.smoke.judging import Side

STEPS = 4
Starter = Callable[["Side", Miniature, Start], Result]
ForEach = Callable[[Callable[["Side"], None], list["Side"]], object]


@dataclass
class JobRuns:
    """What a side did in this stage."""

    mini: Miniature
    last_step: int
    obstacle: str = ""
    """Why its train.py was not started, if it has one."""
    is_started: bool = False
    results: list[Result] = field(default_factory=list)
    """Of a started job: in one go, stopped half way, and resumed. Else one, which only drew, or none."""
    metrics: list[list[dict[str, Any]]] = field(default_factory=list)
    """metrics.jsonl, after each start."""

    @property
    def stop(self) -> int:
        return self.last_step // 2


def start_jobs(sides: list[Side], start: Starter, for_each: ForEach, folder: Path, *, execute: bool) -> None:
    """Fills in each side's `job`. A source only draws its samples, unless it alone can show a fault."""
    lengths = [side.facts.steps for side in sides if side.facts and side.facts.steps]
    source, target = [_planned(side, min([STEPS, *lengths]), execute) for side in sides]
    if target.is_started and sides[0].native["job"]["code"] == "written":
        source.is_started = False
    sides[0].job, sides[1].job = source, target
    both_draw = all(_may_draw(side, execute) for side in sides)
    cut = source.mini if source.is_started and not target.is_started else target.mini
    busy = [side for side in sides if both_draw or (side.job and side.job.is_started)]
    for_each(lambda side: _perform(side, cut, start, folder), busy)


def _planned(side: Side, steps: int, execute: bool) -> JobRuns:
    assert side.facts is not None
    trained = [mini for mini, _ in side.whole_runs()]
    runs = JobRuns(trained[-1] if trained else layout.fit(side.facts, layout.Shared()), steps)
    job = side.native["job"]
    if not job["program"]:
        return runs
    if not has_known_data(side):
        runs.obstacle = "you still have to provide its data"
    elif job["code"] != "written" and not execute:
        runs.obstacle = "train.py was edited, so it runs only under --execute"
    elif side.native.get("withheld"):
        runs.obstacle = "its edited code runs only under --execute"
    elif side.facts.unknown:
        runs.obstacle = f"its {side.facts.unknown[0]} is still to be filled in"
    elif not trained or len(trained) < len(side.runs):
        runs.obstacle = "its small model did not run"
    elif not (runs.mini.own_model or job["model_config"]) or job["code"] == "filled":
        runs.obstacle = "its own model was not trained"
    elif steps < 2:
        runs.obstacle = "it is too short to be stopped"
    runs.is_started = not runs.obstacle
    runs.mini = replace(runs.mini, own_model=runs.is_started)
    return runs


def has_known_data(side: Side) -> bool:
    return side.native["job"]["data"] in ("indexed", "mock")


def _may_draw(side: Side, execute: bool) -> bool:
    return has_known_data(side) and (execute or side.native["job"]["code"] == "written")


def _perform(side: Side, cut: Miniature, start: Starter, parent: Path) -> None:
    """Each start is a new set of processes. `cut` is the layout for which both sides' loaders reshuffle."""
    runs = side.job
    assert runs is not None
    folder = tempfile.mkdtemp(prefix=f"{side.name}-job-", dir=parent)
    whole, resumed = os.path.join(folder, "whole"), os.path.join(folder, "resumed")
    starts = [(whole, runs.last_step), (resumed, runs.stop), (resumed, runs.last_step)]
    for output, last_step in starts if runs.is_started else [("", runs.last_step)]:
        result = start(side, runs.mini, Start(folder, output, last_step, [cut.micro, cut.data]))
        runs.results.append(result)
        if result.outcome != "done":
            return
        if output:
            runs.metrics.append(read_metrics(Path(output)))


def read_metrics(output: Path) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError):
        lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
        return [line for line in lines if isinstance(line, dict)]
    return []
