"""Time a written job's optimizer step against a minimal hand-written loop on the same engine.

    python -m scripts.step_benchmark [--engine NAME] [--steps N]

It needs an idle machine with a core for each of its 2 ranks. The two loops take turns, step by step, and
each counts with its median. Exits 1 if a written step takes more than 1.05 times the other.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from scripts.job_workers import run_worker, write_job

RANKS, WARM_UP, LIMIT = 2, 3, 1.05
ENGINES = ("deepspeed", "colossalai")
# One micro-batch a step, so that the loop's own work weighs as much as it can.
FLAGS = """--num-layers 4 --hidden-size 256 --ffn-hidden-size 704 --num-attention-heads 4 --vocab-size 1024
    --seq-length 256 --max-position-embeddings 256 --micro-batch-size 4 --global-batch-size 8
    --log-interval 1"""


def measure(engine: str, steps: int) -> tuple[float, float]:
    """The seconds of a written step, and of a hand-written one."""
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(Path(folder), RANKS, f"{FLAGS} --train-iters {steps}", engine, {})
        times = run_worker("steps.py", RANKS, job, engine)[0][WARM_UP:]
    written, by_hand = map(statistics.median, zip(*times, strict=True))
    return written, by_hand


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--engine", choices=ENGINES)
    parser.add_argument("--steps", type=int, default=40, help="at least 5")
    args = parser.parse_args()
    print("| Engine | Written | By hand | Ratio |\n|---|---|---|---|")
    holds = True
    for engine in [args.engine] if args.engine else ENGINES:
        written, by_hand = measure(engine, args.steps)
        print(f"| {engine} | {written * 1e3:.0f} ms | {by_hand * 1e3:.0f} ms | {written / by_hand:.3f} |")
        holds &= written <= LIMIT * by_hand
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
