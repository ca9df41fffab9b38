"""CPU time and memory of `check` on a job of the usual size, and of ten times that.

python scripts/benchmarks/limits.py [--runs N] [--lines N]
"""

from __future__ import annotations

import argparse
import json
import time
import tracemalloc
from collections.abc import Callable

from cfgx.base.files import Files
from cfgx.checks.repository import CheckOptions, FileToCheck, check_entry

USUAL_LINES = 200
"""About that of a public launch script or train script. Configs are shorter."""


def shell(lines: int) -> dict[str, str]:
    blocks = (
        f'SIZE_{n}=$(({n} * 2))\nif [ "$SIZE_{n}" -gt 1 ]; then\n'
        f'  ARGS="$ARGS --own-flag-{n} $SIZE_{n}"\nfi\n'
        f'# Folder {n}\nOUT_{n}=${{OUT_{n}:-/data/{n}}}\nmkdir -p "$OUT_{n}"\necho "$OUT_{n}"\n'
        for n in range(lines // 8)
    )
    launch = "torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 1 --num-layers 2 $ARGS\n"
    return {"run.sh": 'ARGS=""\n' + "".join(blocks) + launch}


def deepspeed_json(lines: int) -> dict[str, str]:
    config: dict[str, object] = {"train_batch_size": 8, "zero_optimization": {"stage": 2}}
    config |= {f"own_section_{n}": {"enabled": True, "size": n} for n in range(lines // 4)}
    return {"ds_config.json": json.dumps(config, indent=2)}


def accelerate_yaml(lines: int) -> dict[str, str]:
    sections = (
        f"own_section_{n}:\n  enabled: true\n  size: {n}\n  names: [a, b]\n" for n in range(lines // 4)
    )
    return {"accelerate.yaml": "distributed_type: MULTI_GPU\nnum_processes: 8\n" + "".join(sections)}


def python(lines: int) -> dict[str, str]:
    head = (
        "import torch\nfrom colossalai.booster import Booster\n"
        "from colossalai.booster.plugin import GeminiPlugin\nmodel = torch.nn.Sequential()\n"
    )
    blocks = (
        f"def block_{n}(width):\n    layer = torch.nn.Linear(width, width * 4)\n"
        "    if layer.bias is not None:\n        torch.nn.init.zeros_(layer.bias)\n"
        f"    return layer\n\n\nmodel.append(block_{n}({n + 1}))\n"
        for n in range(lines // 8)
    )
    tail = (
        "booster = Booster(plugin=GeminiPlugin(precision='bf16'))\n"
        "model, optimizer, *_ = booster.boost(model, torch.optim.AdamW(model.parameters(), lr=1e-4))\n"
        "for batch in torch.load('data'):\n"
        "    booster.backward(model(batch), optimizer)\n    optimizer.step()\n"
    )
    return {"train.py": head + "".join(blocks) + tail}


KINDS: dict[str, Callable[[int], dict[str, str]]] = {
    "Launch script": shell,
    "JSON": deepspeed_json,
    "YAML": accelerate_yaml,
    "Python": python,
}


def check(texts: dict[str, str]) -> None:
    # A new name each time, so that nothing is found in a cache.
    texts = {f"{time.monotonic_ns()}/{name}": text for name, text in texts.items()}
    checked = check_entry(
        FileToCheck(next(iter(texts))), Files(texts, disk=False), CheckOptions(world_size=8)
    )
    if checked.failure is not None:
        raise checked.failure


def measure(texts: dict[str, str], runs: int) -> tuple[float, float]:
    """The least CPU time in milliseconds, and the peak of what Python allocates in megabytes."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        check(texts)
        times.append(time.process_time() - start)
    tracemalloc.start()
    check(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times) * 1000, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--lines", type=int, default=USUAL_LINES, help="the usual size")
    options = parser.parse_args()
    small, large = options.lines, 10 * options.lines
    columns = f"{small:,} lines | {large:,} lines | Ratio"
    print(f"| Input | CPU ms, {columns} | MB, {columns} |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for kind, make in KINDS.items():
        check(make(small))  # imports
        (ms, mb), (more_ms, more_mb) = (measure(make(lines), options.runs) for lines in (small, large))
        times, sizes = f"{ms:.1f} | {more_ms:.0f} | {more_ms / ms:.1f}", f"{mb:.2f} | {more_mb:.2f}"
        print(f"| {kind} | {times} | {sizes} | {more_mb / mb:.1f} |")


if __name__ == "__main__":
    main()
