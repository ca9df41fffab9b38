"""Measure each rank's peak memory, above its imports, while a written job builds a model of about 1 GB.

    python -m scripts.build_memory             every layout
    python -m scripts.build_memory ZeRO-3      some of them

It runs on 4 CPU ranks, on Linux. Exits 1 if a rank holds over half of the model.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from scripts.job_workers import run_worker, write_job

RANKS, LAYERS, WIDTH, MLP_WIDTH, VOCABULARY = 4, 20, 1024, 2816, 4096
MODEL_BYTES = 4 * WIDTH * (LAYERS * (4 * WIDTH + 3 * MLP_WIDTH + 2) + 2 * VOCABULARY + 1)
FLAGS = f"""--num-layers {LAYERS} --hidden-size {WIDTH} --ffn-hidden-size {MLP_WIDTH} --num-attention-heads 16
    --vocab-size {VOCABULARY} --seq-length 64 --max-position-embeddings 64 --micro-batch-size 1
    --global-batch-size 4 --train-iters 1"""
_DEEPSPEED = "deepspeed.runtime.engine.DeepSpeedEngine._configure_optimizer"
_GEMINI = "colossalai.zero.GeminiOptimizer.__init__"
_HYBRID = "colossalai.booster.plugin.hybrid_parallel_plugin.HybridParallelNaiveOptimizer.__init__"


class Case(NamedTuple):
    target: str
    flags: str
    values: dict[str, str]
    ends_at: str
    """The function that the engine calls once the model is in place."""


CASES = {
    "ZeRO-3": Case("deepspeed", "", {"sharding.stage": "3"}, _DEEPSPEED),
    "DeepSpeed pipeline": Case("deepspeed", "--pipeline-model-parallel-size 4", {}, _DEEPSPEED),
    "AutoTP": Case("deepspeed", "--tensor-model-parallel-size 4", {}, _DEEPSPEED),
    "Gemini": Case("colossalai", "--bf16", {"sharding.stage": "3"}, _GEMINI),
    "Booster pipeline": Case("colossalai", "--pipeline-model-parallel-size 4", {}, _HYBRID),
    "ZeRO-1": Case("deepspeed", "", {}, _DEEPSPEED, is_sharded=False),
}


def measure(case: Case) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(Path(folder), RANKS, f"{FLAGS} {case.flags}", case.target, case.values)
        return run_worker("build.py", RANKS, job, case.ends_at)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("layouts", nargs="*", metavar="LAYOUT", help=", ".join(CASES))
    names = parser.parse_args().layouts or list(CASES)
    if unknown := set(names) - CASES.keys():
        parser.error(f"no such layout: {', '.join(unknown)}")
    print(f"The model takes {MODEL_BYTES / 1e6:.0f} MB.\n")
    print("| Layout | Largest peak of a rank | Share of the model |\n|---|---|---|")
    holds = True
    for name in names:
        peak = max(measure(CASES[name]))
        print(f"| {name} | {peak / 1e6:.0f} MB | {peak / MODEL_BYTES:.0%} |", flush=True)
        holds &= peak <= MODEL_BYTES / 2
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
