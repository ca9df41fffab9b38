"""One slice: start the programs, stop them in time, and keep all that they found in one file."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from . import machine, page
from .machine import ROOT, WORK

PARTS = ("matrix", "memory", "noise")
UNFINISHED = 3
_RECORDS = WORK / "records"
_MATRIX_PAGE = WORK / "matrix.md"
_STOP_SECONDS = 15.0
_LOG_BYTES = 200_000


def run(args, matrix_options: list[str]) -> int:
    deadline = time.monotonic() + 60 * args.minutes - _STOP_SECONDS
    here = machine.describe()
    earlier = args.resume or args.out / "results.json"
    state = {"machines": [], "ended": {}, "records": {}}
    if args.resume or earlier.exists():
        state = json.loads(earlier.read_text())
    if any(bool(each["card"]) != bool(here["card"]) for each in state["machines"]):
        sys.exit(f"{earlier} is from a machine {'without' if here['card'] else 'with'} a GPU")
    state["machines"] += [] if here in state["machines"] else [here]
    variables = machine.set_up(args.folder.resolve())
    restore(state["records"], _RECORDS)
    commands = _commands("cuda" if here["card"] else "cpu", args.jobs, matrix_options)
    programs = [(part, command) for part in args.only for command in commands[part]]
    logs = [WORK / f"{part}-{number}.log" for number, (part, _) in enumerate(programs)]
    statuses = run_until([command for _, command in programs], logs, variables, deadline)
    for part in args.only:
        own = [status for (name, _), status in zip(programs, statuses, strict=True) if name == part]
        state["ended"][part] = None if None in own else max(own, key=abs)
    state["records"] = collect(_RECORDS)
    state["whole_matrix"] = _MATRIX_PAGE.exists()  # the matrix writes it once every cell has a result
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(state))
    (args.out / "gpu-results.md").write_text(page.render(state))
    tails = (f"== {log.stem}\n".encode() + log.read_bytes()[-_LOG_BYTES:] for log in logs)
    (args.out / "run.log").write_bytes(b"".join(tails))
    print(f"{len(state['records'])} results, {len(page.failures(state))} failures, in {args.out}")
    if None in statuses:
        print(f"Work is left: run it again, with --resume and a copy of {args.out / 'results.json'}")
        return UNFINISHED
    return int(bool(page.failures(state)))


def _commands(device: str, jobs: int, matrix_options: list[str]) -> dict[str, list[list[object]]]:
    matrix = [sys.executable, ROOT / "scripts" / "smoke_matrix.py", "--keep-failed", *matrix_options]
    matrix += ["--results", _RECORDS / "matrix", "--page", _MATRIX_PAGE]

    def measuring(part: str) -> list[object]:
        return [sys.executable, "-m", f"scripts.gpu_run.{part}", device, _RECORDS / part]

    return {
        "matrix": [[*matrix, "--part", f"{number}/{jobs}"] for number in range(jobs)],
        "memory": [measuring("memory")],
        "noise": [measuring("noise")],
    }


def run_until(commands, logs: list[Path], variables, deadline: float) -> list[int | None]:
    """Each command's exit status, or None where it had to be stopped."""
    processes = []
    try:
        for command, log in zip(commands, logs, strict=True):
            with log.open("wb") as output:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                processes.append(
                    subprocess.Popen(command, cwd=ROOT, env=variables, start_new_session=True, **streams)
                )
        _wait(processes, deadline)
        return [process.poll() for process in processes]
    finally:
        left = [process for process in processes if process.poll() is None]
        for number in (signal.SIGINT, signal.SIGKILL):
            for process in left:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
            _wait(left, time.monotonic() + _STOP_SECONDS / 2)


def _wait(processes: list[subprocess.Popen], deadline: float) -> None:
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0.0, deadline - time.monotonic()))


def collect(folder: Path) -> dict[str, dict]:
    paths = sorted(folder.rglob("result.json"))
    return {path.parent.relative_to(folder).as_posix(): json.loads(path.read_text()) for path in paths}


def restore(records: dict[str, dict], folder: Path) -> None:
    """Leave exactly these results, so that none of another run is taken for this one's."""
    _MATRIX_PAGE.unlink(missing_ok=True)
    for path in list(folder.rglob("result.json")):
        path.unlink()
    for name, record in records.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            sys.exit(f"{name} is not the name of a result")
        save(folder / name, record)


def save(folder: Path, record: dict) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.part").write_text(json.dumps(record))
    (folder / "result.part").replace(folder / "result.json")


def pending(folder: Path, name: str) -> Path | None:
    """The folder for the result of that name, unless it has one."""
    place = folder / "".join(each if each.isalnum() or each == "." else "-" for each in name)
    return None if (place / "result.json").exists() else place
