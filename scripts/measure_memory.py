"""Compare `cfgx memory` with what the real engines hold in miniature runs on the CPU.

    python -m scripts.measure_memory [ENGINE...]

It prints the tables of docs/memory.md, and fails if a model-state estimate is more than 5% off.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from cfgx.base.files import Files
from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import Hardware
from cfgx.runtime import environment
from cfgx.translator.read import read_job
from scripts.measure_memory_engines.cases import ACTIVATIONS, STATES, Case

ROOT = Path(__file__).resolve().parent.parent
TOLERANCE = 0.05
# A side that is meant to be empty still holds scalars and rotary tables.
NEARLY_NOTHING = 100_000
DIALECTS = {"megatron": "megatron", "colossalai": "colossalai", "gpc": "colossalai-gpc"}
MOMENTS = ("passes", "update", "host")


class Pair(NamedTuple):
    estimated: float
    measured: int

    @property
    def error(self) -> float:
        return 0 if max(self) < NEARLY_NOTHING else (self.estimated - self.measured) / max(self.measured, 1)

    def __str__(self) -> str:
        return f"{self.measured / 1e6:.1f} ({self.error:+z.1%})" if max(self) >= NEARLY_NOTHING else "0"


def run(python: Path, engine: str, runs: list[dict]) -> list[list[dict]]:
    """What each rank of each run reports."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cases.json").write_text(json.dumps(runs))
        command = [python, "-m", "scripts.measure_memory_engines", engine, folder]
        variables = {**os.environ, "CFGX_KERNELS": str(environment.kernels_folder())}
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=False)
        results = []
        for number, case in enumerate(runs):
            paths, log = sorted(folder.glob(f"{number}.*.json")), folder / f"{number}.log"
            if len(paths) < case["world"]:
                raise RuntimeError(
                    f"{case} failed:\n{(log.read_text() if log.exists() else done.stderr)[-3000:]}"
                )
            results.append([json.loads(path.read_text()) for path in paths])
        return results


def estimate_of(case: Case):
    """As `cfgx memory` makes it, from the job's own files."""
    files, given, model = dict(case.files), dict(case.given), None
    if case.engine != "megatron":
        files[model := "config.json"] = json.dumps(case.run["model"])
        given["model.sequence"] = str(case.run["sequence"])
    options = {"dialect": DIALECTS.get(case.engine), "world_size": case.run["world"], "model": model}
    return estimate(read_job(next(iter(files)), Files(files, disk=False), given=given, **options), Hardware())


def compare(case: Case, ranks: list[dict]) -> dict[str, Pair]:
    """For each figure, the rank on which the estimate is worst."""
    stages, pairs = estimate_of(case).stages, {}
    for rank, measured in enumerate(ranks):
        stage = stages[rank * len(stages) // len(ranks)]
        held = sum(stage.states.gpu)
        expected = {"passes": held, "update": held + stage.states.update, "host": sum(stage.states.host)}
        if case.run["kind"] == "activations":
            expected = {"saved": stage.kept.saved}
        if case.engine == "megatron" and "--use-megatron-fsdp" not in case.run["flags"]:
            expected["parameters"] = stage.parameters
        for key, size in expected.items():
            pairs.setdefault(key, []).append(Pair(size, measured[key]))
    return {key: max(found, key=lambda pair: abs(pair.error)) for key, found in pairs.items()}


def measure(python: Path, engine: str, cases: list[Case]) -> list[tuple[Case, dict[str, Pair]]]:
    own = [case for case in cases if case.engine == engine]
    results = run(python, engine, [case.run for case in own])
    return [(case, compare(case, ranks)) for case, ranks in zip(own, results, strict=True)]


def main() -> int:
    python = environment.install(print, "frameworks")
    engines = sys.argv[1:] or dict.fromkeys(case.engine for case in STATES)
    rows = [row for engine in engines for row in measure(python, engine, STATES + ACTIVATIONS)]
    states = [(case, pairs) for case, pairs in rows if "saved" not in pairs]
    print("| Engine | Job | GPU after backward | GPU at the update | Host |\n|---|---|--:|--:|--:|")
    for case, pairs in states:
        print(f"| {case.engine} | {case.name} | {' | '.join(str(pairs[key]) for key in MOMENTS)} |")
    print("\n| Engine | Model | Saved for backward |\n|---|---|--:|")
    for case, pairs in rows:
        if "saved" in pairs:
            print(f"| {case.engine} | {case.name} | {pairs['saved']} |")
    worst = max(abs(pairs[key].error) for _, pairs in states for key in MOMENTS)
    counts = [pairs["parameters"] for _, pairs in rows if "parameters" in pairs]
    exact = sum(pair.estimated == pair.measured for pair in counts)
    print(f"\n{len(states)} jobs, worst error {worst:.1%}; {exact} of {len(counts)} parameter counts exact")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
