"""Follow docs/guides/mid-run.md, repeat its hop with a fresh Adam, and draw its plot.

    python -m scripts.checkpoint_matrix.guide [FOLDER]

The page's `bash` blocks are too slow for the tests, so they run here, and must print what the page shows.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import cfgx
from cfgx.base import chart
from cfgx.checkpoints.messages import Request
from cfgx.runtime import environment
from cfgx.translator.continuing import job_facts
from tests.docs.pages import DOCS
from tests.docs.test_commands import follow

from .faults import convert_with, start_adam_anew
from .starting import ForkedRanks

PAGE = DOCS / "guides/mid-run.md"
_RUNS = {
    "Megatron, never stopped": "unbroken",
    "ColossalAI, with the optimizer's state": "moved/output",
    "ColossalAI, with a fresh Adam": "moved/fresh",
}


def train(folder: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ["MASTER_PORT"] = str(free.getsockname()[1])
    follow(PAGE.read_text().replace("```bash", "```sh"), folder, environment.install(print))
    jobs = (job_facts(cfgx.show(folder / name)) for name in ("first", "moved"))
    request = Request(str(folder / "first/output"), "colossalai", str(folder / "anew"), *jobs)
    convert_with(start_adam_anew, request)
    with closing(ForkedRanks()) as ranks:
        ranks.start(folder / "moved", "fresh", checkpoint=folder / "anew")


def losses(output: Path) -> dict[int, float]:
    lines = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["loss"] for line in lines}


def draw(folder: Path) -> None:
    runs = {name: losses(folder / output) for name, output in _RUNS.items()}
    unbroken, moved, _ = runs.values()
    hop, last = min(moved) - 1, max(moved)
    gaps = {name: [(step, loss - unbroken[step]) for step, loss in run.items()] for name, run in runs.items()}
    for name, curve in gaps.items():
        print(
            f"{name}: largest gap {max(abs(gap) for _, gap in curve):.1e}, last loss {runs[name][last]:.6f}"
        )
    steps = {step: f"{step}{': the hop' * (step == hop)}" for step in range(0, last + 1, hop)}
    panels = {"Loss": {name: list(run.items()) for name, run in runs.items()}, "Loss minus Megatron's": gaps}
    charts = {title: chart.line_chart(title, curves, step_labels=steps) for title, curves in panels.items()}
    PAGE.with_suffix(".svg").write_text(chart.picture("The loss across a hop", charts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(sys.argv[1] if sys.argv[1:] else temporary).resolve()
        train(work)
        draw(work)
