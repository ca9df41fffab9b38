"""Writes a job and starts a worker of this folder on its ranks, in the frameworks' environment."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cfgx

LLAMA = """--normalization RMSNorm --swiglu --disable-bias-linear --position-embedding-type rope
    --untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0 --use-distributed-optimizer
    --mock-data --tokenizer-type NullTokenizer --lr 1e-4 --eval-iters 0"""


def write_job(folder: Path, ranks: int, flags: str, target: str, values: Mapping[str, str]) -> Path:
    """Converts a Megatron launch of a Llama with these further flags. Gives the written folder."""
    source = folder / "run.sh"
    words = " ".join(f"{LLAMA} {flags}".split())
    source.write_text(f"torchrun --nproc_per_node {ranks} pretrain_gpt.py {words}\n")
    cfgx.convert(source, target, output=folder / "job", values=dict(values), verify=False)
    return folder / "job"


def run_worker(worker: str, ranks: int, job: Path, *arguments: str) -> list[Any]:
    """The JSON that each rank writes to `job/result-RANK`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["torchrun", f"--nproc_per_node={ranks}", "--master_addr=127.0.0.1", f"--master_port={port}"]
    command = [
        sys.executable,
        "-m",
        "cfgx",
        "env",
        "run",
        "--",
        *launcher,
        str(Path(__file__).parent / worker),
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([*command, str(job), *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{worker} failed:\n{done.stderr[-4000:]}")
    return [json.loads((job / f"result-{rank}").read_text()) for rank in range(ranks)]
