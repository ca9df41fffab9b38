"""Runs written jobs on forked ranks, so that the frameworks are imported once. It runs under `cfgx env run`.

Each line of the input is a run: `program`, `arguments`, `world`, `log`, `environment`, and a `prelude` of
code that each rank runs first. Each line of the output is the list of its ranks' exit statuses.
Its arguments name the modules to import first, if not those of a DeepSpeed job.
"""

import json
import multiprocessing
import multiprocessing.connection
import os
import runpy
import socket
import sys

IMPORTED = [
    "deepspeed",
    "megatron.core.datasets.gpt_dataset",
    "torch.utils.tensorboard",
    # ZeRO imports them late, which takes each rank seconds.
    *(f"deepspeed.runtime.zero.{name}" for name in ("muon.original_muon", "stage3")),
    *(f"transformers.models.{family}.modeling_{family}" for family in ("gpt2", "llama")),
]
ANSWERS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def run_rank(run, rank, port):
    import torch

    log = os.open(run["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": run["world"], "LOCAL_WORLD_SIZE": run["world"]}
    os.environ.update({name: str(value) for name, value in ranks.items()}, **run["environment"])
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.seed()  # as in a new process
    sys.argv = [run["program"], *run["arguments"]]
    sys.path.insert(0, os.path.dirname(run["program"]))
    exec(run["prelude"], {})
    runpy.run_path(run["program"], run_name="__main__")


def run_job(run):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(run, rank, port)) for rank in range(run["world"])]
    for rank in ranks:
        rank.start()
    multiprocessing.connection.wait([rank.sentinel for rank in ranks], timeout=300)
    for rank in ranks:  # once one has ended, the others end too, or wait for it in vain
        rank.join(20)
        rank.kill()
        rank.join()
    return [rank.exitcode for rank in ranks]


if __name__ == "__main__":
    for name in sys.argv[1:] or IMPORTED:
        __import__(name)
    for line in sys.stdin:
        print(json.dumps(run_job(json.loads(line))), file=ANSWERS, flush=True)
