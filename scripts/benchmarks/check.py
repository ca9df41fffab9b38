"""Time one `cfgx check` over 300 different configs, start-up included, for each kind of config.

python scripts/benchmarks/check.py [--configs N] [--runs N]
"""

from __future__ import annotations

import argparse
import compileall
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KINDS = {
    "DeepSpeed JSON": "deepspeed/ds_config.json",
    "gpc.config": "colossalai-gpc/gpt2_medium.py",
    "Megatron launch script": "megatron/pretrain_llama_7b.sh",
    "Booster train script": "colossalai/train.py",
}


def milliseconds_each(example: Path, count: int, runs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            # Each has its own rate and its own line numbers, so that nothing is found in a cache.
            text = re.sub(r"\b(\d)e-4\b", rf"\1.{number}e-4", example.read_text())
            first, rest = text.split("\n", 1)
            Path(folder, f"job{number}{example.suffix}").write_text(first + "\n" * (1 + number % 30) + rest)
        command = [sys.executable, "-m", "cfgx", "check", folder, "--world-size", "32", "--format", "json"]
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            printed = subprocess.run(command, capture_output=True).stdout
            times.append(time.perf_counter() - start)
            if len(json.loads(printed)["jobs"]) != count:
                raise SystemExit(f"not every copy of {example} was checked")
    return statistics.median(times) / count * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", type=int, default=300)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "cfgx", quiet=1)
    for kind, name in KINDS.items():
        each = milliseconds_each(ROOT / "examples" / name, options.configs, options.runs)
        print(f"{kind:24} {each:5.1f} ms each, of {options.configs} in one call")


if __name__ == "__main__":
    main()
