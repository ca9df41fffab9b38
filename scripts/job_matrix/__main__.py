"""Convert each Megatron run of a folder to every target and back, and start what is written, unedited.

    python -m scripts.job_matrix RUNS [--run NAME...] [--target NAME...] [--no-way-back]

A run is a folder with run.sh, its data, and expected.json with the rate (`lr`) that Megatron used at each
step. Each job is started under `cfgx env run`: in one go, then stopped half way, then resumed. It must draw
Megatron's samples at Megatron's rates, and give the same losses both times. Jobs that come back to Megatron
with the same flags and code are started once. Logs stay in --results. Exits 1 if a cell fails.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import cfgx

HERE = Path(__file__).resolve().parent
TARGETS = ("deepspeed", "colossalai", "colossalai-gpc", "huggingface")
ENV_RUN = (sys.executable, "-m", "cfgx", "env", "run", "--")
SECONDS = 900


class CellError(Exception):
    """A job is not as it must be."""


def copy_run(run: Path, folder: Path) -> None:
    """A job writes its index beside the data."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(run, folder, copy_function=shutil.copyfile)
    for each in (folder, *folder.rglob("*/")):
        each.chmod(0o755)


def megatrons_samples(folders: list[Path]) -> list[list[list[list[int]]]]:
    """For each run and step, the sorted samples. One process serves all runs."""
    for folder in folders:
        (folder / "flags.json").write_text(json.dumps(cfgx.show(folder / "run.sh").native["argv"]))
    with (folders[0].parent / "samples.log").open("w") as log:
        command = [*ENV_RUN, "python", "-P", HERE / "megatron_samples.py", *folders]
        subprocess.run(command, stdout=log, stderr=log, check=True)
    return [json.loads((folder / "samples.json").read_text()) for folder in folders]


def start(job: Path, output: str, *words: str) -> list[dict[str, float]]:
    """From the run's folder, as its user would. Gives metrics.jsonl."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    search = os.pathsep.join(filter(None, (str(HERE / "observer"), os.environ.get("PYTHONPATH"))))
    variables = os.environ | {"OUTPUT_DIR": str(job / output), "MASTER_PORT": str(port)}
    variables |= {
        "PYTHONPATH": search,
        "CFGX_OBSERVER": "token_log",
        "TOKEN_LOG": str(job / f"{output}-tokens"),
    }
    with (job / f"{output}.log").open("a") as log:
        command = [*ENV_RUN, "bash", job / "launch.sh", *words]
        with subprocess.Popen(
            command, cwd=job.parent, env=variables, stdout=log, stderr=log, start_new_session=True
        ) as process:
            try:
                status = process.wait(SECONDS)
            except BaseException:
                os.killpg(process.pid, signal.SIGTERM)  # torchrun then ends its ranks
                raise
    if status:
        raise CellError(f"launch.sh {' '.join(words)} exited with {status}; see {log.name}")
    return [json.loads(line) for line in (job / output / "metrics.jsonl").read_text().splitlines()]


def take_tokens(folder: Path) -> list[list[list[int]]]:
    """Each step's samples over all ranks, since this was last asked."""
    steps = defaultdict(set)
    for path in folder.glob("*.jsonl"):
        for line in path.read_text().splitlines():
            step, rows = json.loads(line)
            steps[step].update(map(tuple, rows))
        path.unlink()
    return [sorted(map(list, steps[step])) for step in sorted(steps)]


def check(job: Path, samples: list[list[list[int]]], rates: list[float]) -> str:
    stop = len(rates) // 2
    whole = start(job, "whole")
    if take_tokens(job / "whole-tokens") != samples:
        raise CellError("it does not draw Megatron's samples")
    used = [line["lr"] for line in whole]
    if len(used) != len(rates) or any(
        abs(a - b) > 1e-6 * max(rates) for a, b in zip(used, rates, strict=True)
    ):
        raise CellError(f"its rates are {used}, not {rates}")
    if len(start(job, "resumed", "--stop-at-step", str(stop))) != stop:
        raise CellError(f"it did not stop after step {stop}")
    take_tokens(job / "resumed-tokens")
    resumed = start(job, "resumed")
    if take_tokens(job / "resumed-tokens") != samples[stop:]:
        raise CellError("resumed, it does not go on with Megatron's samples")
    if [line["step"] for line in resumed] != [line["step"] for line in whole]:
        raise CellError("resumed, metrics.jsonl does not have each step once")
    gaps = [abs(a["loss"] - b["loss"]) for a, b in zip(whole, resumed, strict=True)]
    if not all(math.isfinite(gap) and gap <= 1e-6 for gap in gaps):
        raise CellError(f"resumed, its losses are up to {max(gaps):.1g} off")
    return f"{len(whole)} steps, loss {whole[0]['loss']:.3f} to {whole[-1]['loss']:.3f}, gap {max(gaps):.1g}"


def convert(source: str, target: str, job: Path) -> None:
    with chdir(job.parent):
        try:
            conversion = cfgx.convert(source, target, output=job.name, verify=False)
        except cfgx.CfgxError as error:
            raise CellError(f"it was not converted: {error}") from error
    if not conversion.ok:
        changed = ", ".join(row.setting for row in conversion.changed)
        print(f"  ({job.name} is written, but `convert` exits with 1: {changed or 'see its report'})")


def contents(job: Path) -> str:
    """What decides how a Megatron job runs."""
    code = [path.read_text() for path in sorted(job.glob("*.py"))]
    return repr([cfgx.show(job / "launch.sh").native["argv"], code])


def run_cells(folder: Path, samples: list[list[list[int]]], targets: list[str], way_back: bool) -> int:
    """Returns the number of cells that failed."""
    rates = json.loads((folder / "expected.json").read_text())["lr"]
    cells = [("run.sh", target, target) for target in targets]
    cells += [(target, "megatron", f"back-from-{target}") for target in targets if way_back]
    failures, passed = 0, {}
    for source, target, name in cells:
        job = folder / name
        try:
            convert(source, target, job)
            key = contents(job) if target == "megatron" else name
            outcome = f"as {passed[key]}" if key in passed else check(job, samples, rates)
            passed.setdefault(key, name)
            print(f"passed  {folder.name}, {name}: {outcome}", flush=True)
        except (CellError, subprocess.TimeoutExpired, FileNotFoundError) as error:
            failures += 1
            print(f"FAILED  {folder.name}, {name}: {error}", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, metavar="RUNS")
    parser.add_argument("--run", nargs="+", metavar="NAME")
    parser.add_argument("--target", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--no-way-back", action="store_true")
    parser.add_argument("--results", type=Path, default=Path("cfgx-out/job-matrix"), metavar="DIR")
    args = parser.parse_args()
    names = args.run or sorted(path.parent.name for path in args.runs.glob("*/run.sh"))
    folders = [args.results.resolve() / name for name in names]
    if not folders or args.runs.resolve() == args.results.resolve():
        parser.error("RUNS must hold folders with a run.sh, and --results must be another folder")
    for folder in folders:
        copy_run(args.runs / folder.name, folder)
    runs = zip(folders, megatrons_samples(folders), strict=True)
    failures = sum(run_cells(folder, samples, args.target, not args.no_way_back) for folder, samples in runs)
    print(f"{failures} cells failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
