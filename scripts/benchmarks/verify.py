"""Time `cfgx convert --verify`, and measure the memory of all of its processes together. Linux only.

    python scripts/benchmarks/verify.py [--runs N]

Run `cfgx env install` first. One round goes unmeasured, so that kernels and byte code are compiled. Memory is
the sum of proportional set sizes, which counts once what forked ranks share, sampled twice a second.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cfgx.runtime import environment

ROOT = Path(__file__).resolve().parents[2]
SAMPLE_SECONDS = 0.5
CONVERSIONS = (
    ("megatron->colossalai", "megatron/pretrain_llama_7b.sh"),
    ("megatron->colossalai-gpc", "stories/1-megatron-to-gpc/megatron.sh"),
    ("colossalai->deepspeed", "colossalai"),
)


IMPORTS = {
    "megatron": "megatron.core",
    "deepspeed": "deepspeed",
    "colossalai": "colossalai.booster.plugin",
    "colossalai-gpc": "colossalai.legacy",
}


def import_seconds(direction: str) -> float:
    """Wall seconds to import the two frameworks, one after the other, as a script for each would."""
    start = time.perf_counter()
    for side in direction.split("->"):
        subprocess.run(
            [environment.install(), "-c", f"import {IMPORTS[side]}"], capture_output=True, check=True
        )
    return time.perf_counter() - start


def tree(root: int) -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has ended meanwhile
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    waiting = [root]
    while waiting:
        pid = waiting.pop()
        waiting += children.get(pid, [])
        yield pid


def megabytes(pid: int) -> float:
    with suppress(OSError):
        if found := re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE):
            return int(found[1]) / 2**10
    return 0.0


def measure(direction: str, job: str, folder: str) -> tuple[float, float, str]:
    """Wall seconds, peak megabytes and the device of one run, which must pass."""
    arguments = [
        "convert",
        direction,
        str(ROOT / "examples" / job),
        "--verify",
        "--force",
        "--format",
        "json",
    ]
    with tempfile.TemporaryFile() as output:
        start, peak = time.perf_counter(), 0.0
        command = [sys.executable, "-m", "cfgx", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        while process.returncode is None:
            peak = max(peak, sum(map(megabytes, tree(process.pid))))
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(f"failed: {arguments}")
        output.seek(0)
        return seconds, peak, json.load(output)["verification"]["device"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1)
    runs = parser.parse_args().runs
    if environment.find() is None:
        raise SystemExit(f"run `{environment.install_command()}` first")
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[measure(*conversion, folder) for conversion in CONVERSIONS] for _ in range(runs + 1)]
    print("| Conversion | Device | Median s | Imports alone, s | Times the imports | Peak MB |")
    print("|---|---|--:|--:|--:|--:|")
    for (direction, _), *measured in zip(CONVERSIONS, *rounds[1:], strict=True):
        seconds, peaks, devices = zip(*measured, strict=True)
        median = statistics.median(seconds)
        imports = statistics.median(import_seconds(direction) for _ in range(runs))
        times = f"{median:.1f} | {imports:.1f} | {median / imports:.1f}"
        print(f"| {direction} | {devices[0]} | {times} | {max(peaks):.0f} |")


if __name__ == "__main__":
    main()
