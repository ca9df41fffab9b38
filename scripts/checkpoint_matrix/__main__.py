"""Stop runs in one framework, continue them in another, and compare their losses with the unbroken runs'.

    python -m scripts.checkpoint_matrix [--only SOURCE...]
    python -m scripts.checkpoint_matrix --runs RUNS [--only NAME...] [--forked]

The first is the generated matrix. Run whole, it writes docs/checkpoint-matrix.md.

The second continues saved Megatron runs on the other three frameworks, through launch.sh and the real
torchrun. A run is a folder with run.sh, its data, `checkpoint`, and expected.json with `saved_after_step`
and each step's `loss` and `lr`. It is copied first.

Logs stay in --results. Exits 1 if a cell fails.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from cfgx.runtime import environment
from scripts.job_matrix.__main__ import start

from . import page, saved_runs
from .cases import SOURCES
from .cells import Cell, Row
from .starting import ForkedRanks

PAGE = Path(__file__).resolve().parents[2] / "docs/checkpoint-matrix.md"
_PACKAGES = {"frameworks": "torch megatron-core deepspeed colossalai", "huggingface": "transformers"}
_PRINT_RELEASES = "import sys, importlib.metadata as m; [print(n, m.version(n)) for n in sys.argv[1:]]"


def releases() -> str:
    commands = (
        [environment.find(name), "-c", _PRINT_RELEASES, *each.split()] for name, each in _PACKAGES.items()
    )
    return ", ".join(
        line for each in commands for line in subprocess.check_output(each, text=True).splitlines()
    )


def run_cells(args: argparse.Namespace, names: list[str]) -> Iterator[Cell]:
    with closing(ForkedRanks()) as ranks:
        for name in names:
            folder = args.results.resolve() / name
            if args.runs:
                yield from saved_runs.cells(args.runs / name, folder, ranks.start if args.forked else start)
            else:
                yield from Row(name, SOURCES[name], folder, ranks).cells()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--forked", action="store_true", help="fork the ranks, as the matrix does")
    parser.add_argument("--results", type=Path, default=Path("cfgx-out/checkpoint-matrix"), metavar="DIR")
    args = parser.parse_args()
    known = sorted(path.parent.name for path in args.runs.glob("*/run.sh")) if args.runs else list(SOURCES)
    if args.runs and (not known or args.runs.resolve() == args.results.resolve()):
        parser.error("RUNS must hold folders with a run.sh, and --results must be another folder")
    if not set(args.only or ()) <= set(known):
        parser.error(f"--only takes some of {', '.join(known)}")
    cells = []
    for cell in run_cells(args, args.only or known):
        cells.append(cell)
        outcome = "passed" if cell.passed else "FAILED"
        print(f"{outcome}  {cell.kind}, {cell.source} to {cell.target}: {cell.text}", flush=True)
    if not args.runs and not args.only:
        PAGE.write_text(page.render(cells, releases()))
    failures = sum(not cell.passed for cell in cells)
    print(f"{failures} of {len(cells)} cells failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
