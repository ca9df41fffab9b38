"""Holds what `cfgx check` says of a resume to real Megatron: python -m scripts.resume_check FOLDER

Megatron saves a small run at step 3. Each case edits the job, and is then both checked and started.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import cfgx
from tests.checkpoints.commands.saved_runs import RUN, edit


class Case(NamedTuple):
    old: str
    new: str
    codes: str
    """Those that `check` gives, without `resume-`."""


CASES = [
    Case("--lr 3e-3", "--lr 3e-3", ""),
    Case("--lr 3e-3", "--lr 1e-3", "refused"),
    Case("--lr 3e-3", "--lr 1e-3 --override-opt_param-scheduler", "refused"),
    Case("--lr 3e-3", "--lr 3e-3 --weight-decay 0.2 --use-checkpoint-opt_param-scheduler", "overrides"),
    Case("--train-iters 8", "--train-iters 9 --override-opt_param-scheduler", "differs"),
    Case("--train-iters 8", "--train-iters 9", "refused differs"),
    Case("--adam-beta2 0.95", "--adam-beta2 0.9 --seed 8 --rotary-base 9", "overrides differs"),
    Case("--use-distributed-optimizer", "", "refused"),
    Case("parallel-size 2", "parallel-size 1 --make-vocab-size-divisible-by 32", "refused"),
    Case("--num-layers 1", "--num-layers 2", "refused"),
    Case("--load saved", "--load saved --bf16", "refused differs"),
    Case("--load saved", "--load saved --overlap-grad-reduce --ddp-bucket-size 100", "refused"),
    Case("--load saved", "--load saved/iter_0000003", "loses"),
]


def start(job: Path, stop: int) -> subprocess.CompletedProcess[str]:
    """Through the written job, whose train.py runs on a CPU and hands `--load` to Megatron."""
    folder = job.with_name("written")
    shutil.rmtree(folder, ignore_errors=True)
    cfgx.convert(job, "megatron", output=folder, verify=False)
    command = [sys.executable, "-m", "cfgx", "env", "run", "--", "bash", f"{folder}/launch.sh"]
    return subprocess.run([*command, f"--stop-at-step={stop}"], capture_output=True, text=True, check=False)


def main(folder: str) -> int:
    os.makedirs(folder)
    os.chdir(folder)
    job, wrong = Path("run.sh"), 0
    job.write_text(RUN)
    start(job, 3).check_returncode()
    Path("written/output").rename("saved")
    for old, new, codes in CASES:
        job.write_text(RUN.replace("--save saved", "--save elsewhere"))
        edit(job, old, new)
        said = {each.code for each in cfgx.check(job, select=["resume-*"]).findings}
        ended = start(job, 4)
        metrics = Path("written/output/metrics.jsonl")
        steps = len(metrics.read_text().splitlines()) if metrics.exists() else 0
        outcome = "refused" if ended.returncode else "resumed" if steps == 1 else "loses"
        expected = next((each for each in ("refused", "loses") if each in codes), "resumed")
        agrees = outcome == expected and said == {f"resume-{each}" for each in codes.split()}
        wrong += not agrees
        cause = next((line for line in ended.stderr.splitlines() if "Error: " in line), "")[:150]
        print(
            "ok   " if agrees else "WRONG", new or f"without {old}", outcome, *sorted(said), cause, flush=True
        )
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
