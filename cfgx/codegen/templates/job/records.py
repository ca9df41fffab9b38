"""What a run leaves in OUTPUT_DIR and on the console. Any target's train.py may use it: it needs no torch."""

import json
import math
import os
import time
from datetime import timedelta
from pathlib import Path

from ..constants import SOURCE_FOLDERS


class When:
    knows_source_folders: bool


def output_folder():
    """OUTPUT_DIR, unless the run could then overwrite the checkpoints of another job."""
    folder = Path(os.environ.get("OUTPUT_DIR") or Path(__file__).parent / "output").resolve()
    if When.knows_source_folders:
        for theirs in SOURCE_FOLDERS:
            if folder.is_relative_to(Path(os.path.expanduser(os.path.expandvars(theirs))).resolve()):
                raise SystemExit(f"OUTPUT_DIR {folder} is in the source's checkpoint folder, {theirs}")
    for each in (folder, *folder.parents):
        if (each / "latest_checkpointed_iteration.txt").exists() and not (each / "metrics.jsonl").exists():
            raise SystemExit(f"OUTPUT_DIR {folder} is in another job's checkpoint folder, {each}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def converted_start(own_step):
    """The converted checkpoint that START_CHECKPOINT names and its progress, or None if it is not to be used.

    The run's own checkpoint, of `own_step`, comes first, unless this is that step for another layout.
    """
    if not os.environ.get("START_CHECKPOINT"):
        return None
    folder = Path(os.environ["START_CHECKPOINT"]).resolve()
    path = folder / "progress.json"
    progress = json.loads(path.read_text()) if path.is_file() else {}
    if own_step and progress.get("step") != own_step:
        return None
    if progress.get("version") != 1 or "files" not in progress:
        raise SystemExit(f"START_CHECKPOINT {folder} is missing, or is not a converted checkpoint")
    for name, size in progress["files"].items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise SystemExit(f"START_CHECKPOINT {folder} is not whole: {name} is missing or cut")
    return folder, progress


def trim_metrics(folder, step):
    """Drops the lines after `step`, and one that a kill cut short. Those steps are about to run again."""
    with open(folder / "metrics.jsonl", "ab+") as file:
        file.seek(0)
        kept = [line for line in file if line.endswith(b"\n") and json.loads(line)["step"] <= step]
        file.truncate(sum(map(len, kept)))


def add_metrics(folder, metrics):
    """`metrics` has step, loss, lr, grad_norm and samples. JSON has no infinity, so an overflow is null."""
    finite = {name: value for name, value in metrics.items() if value is not None and math.isfinite(value)}
    with open(folder / "metrics.jsonl", "a") as file:
        file.write(json.dumps(dict.fromkeys(metrics) | finite) + "\n")


class Console:
    """Prints a step's metrics, with the speed since the previous line."""

    def __init__(self, steps, total_samples, sample_length, samples):
        self.steps, self.total_samples, self.sample_length = steps, total_samples, sample_length
        self.samples, self.time = samples, time.monotonic()

    def show(self, metrics):
        samples, now = metrics["samples"], time.monotonic()
        speed = (samples - self.samples) / (now - self.time)
        self.samples, self.time = samples, now
        norm = math.nan if metrics["grad_norm"] is None else metrics["grad_norm"]
        print(
            f"step {metrics['step']}/{self.steps} | loss {metrics['loss']:.4f} | lr {metrics['lr']:.3e}",
            f"| grad norm {norm:.3f} | {speed * self.sample_length:,.0f} tokens/s",
            f"| {timedelta(seconds=round((self.total_samples - samples) / speed))} left",
            flush=True,
        )
