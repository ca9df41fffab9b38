"""Time a static convert against the start-up of an empty typer + pydantic + tree-sitter command,
and against `accelerate to-fsdp2`, the nearest existing tool, where `cfgx env install` has been run.

    python scripts/benchmarks/convert.py [--runs N]

The commands take turns in shuffled order, so that neither the machine's load nor what ran before favours one.
"""

from __future__ import annotations

import argparse
import compileall
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cfgx.runtime import environment

ROOT = Path(__file__).resolve().parents[2]
EMPTY_COMMAND = """
import pydantic, tree_sitter, tree_sitter_bash, typer

class Model(pydantic.BaseModel):
    size: int

def main():
    tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(b"true")
    Model(size=1)

typer.run(main)
"""
ACCELERATE = "accelerate to-fsdp2"
FSDP1 = """\
distributed_type: FSDP
mixed_precision: bf16
num_processes: 8
fsdp_config:
  fsdp_sharding_strategy: FULL_SHARD
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
"""
CONVERSIONS = (
    ("megatron->colossalai", "megatron/pretrain_llama_7b.sh"),
    ("megatron->deepspeed", "megatron/pretrain_llama_7b.sh"),
    ("megatron->colossalai-gpc", "stories/1-megatron-to-gpc/megatron.sh"),
    ("deepspeed->megatron", "deepspeed"),
    ("colossalai->deepspeed", "colossalai"),
    ("huggingface->deepspeed", "huggingface"),
)


def measure(arguments: list[str], folder: str) -> tuple[float, float]:
    """Wall seconds and peak megabytes of one run."""
    shutil.rmtree(Path(folder, "cfgx-out"), ignore_errors=True)
    start = time.perf_counter()
    process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    runs = parser.parse_args().runs
    compileall.compile_dir(ROOT / "cfgx", quiet=1)
    commands = {"empty command": [sys.executable, "-c", EMPTY_COMMAND]}
    if frameworks := environment.find():
        files = ["--config_file", "fsdp1.yaml", "--output_file", "fsdp2.yaml", "--overwrite"]
        commands[ACCELERATE] = [str(frameworks.with_name("accelerate")), "to-fsdp2", *files]
    for direction, job in CONVERSIONS:
        commands[direction] = [
            sys.executable,
            "-m",
            "cfgx",
            "convert",
            direction,
            str(ROOT / "examples" / job),
            "--no-verify",
        ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fsdp1.yaml").write_text(FSDP1)
        orders = (random.Random(seed).sample(list(commands), len(commands)) for seed in range(runs))
        rounds = [{name: measure(commands[name], folder) for name in order} for order in orders]
    seconds = {name: statistics.median(each[name][0] for each in rounds) for name in commands}
    print("| Command | Median s | Times the empty command | Share of to-fsdp2 | Peak MB |")
    print("|---|--:|--:|--:|--:|")
    for name, median in seconds.items():
        peak = max(each[name][1] for each in rounds)
        share = f"{median / seconds[ACCELERATE]:.2f}" if ACCELERATE in seconds else "not run"
        print(f"| {name} | {median:.3f} | {median / seconds['empty command']:.2f} | {share} | {peak:.0f} |")


if __name__ == "__main__":
    main()
