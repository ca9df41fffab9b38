"""Runs under `cfgx env run`. It imports Megatron once, and forks the ranks of each start that it is sent.

A start is a line of JSON: what launch.sh gave to torchrun. The answer is the ranks' exit statuses.
"""

import argparse
import gc
import json
import multiprocessing
import os
import runpy
import socket
import sys
import time

from megatron.training import arguments

PATIENCE = 120
# Building the parser reads Megatron's source, which takes longer than these jobs train.
PARSER = arguments.add_megatron_arguments(argparse.ArgumentParser(allow_abbrev=False))
arguments.add_megatron_arguments = lambda _: PARSER


def run_rank(start, rank, port):
    os.chdir(start["folder"])
    place = {"RANK": rank, "LOCAL_RANK": 0, "WORLD_SIZE": start["ranks"], "MASTER_PORT": port}
    os.environ.update(start["environment"], MASTER_ADDR="localhost")
    os.environ.update({name: str(value) for name, value in place.items()})
    with open(f"rank{rank}.log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv = start["arguments"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def free_port():
    with socket.socket() as listener:
        listener.bind(("localhost", 0))
        return listener.getsockname()[1]


gc.freeze()
for line in sys.stdin:
    start, port = json.loads(line), free_port()
    fork = multiprocessing.get_context("fork").Process
    ranks = [fork(target=run_rank, args=(start, rank, port)) for rank in range(start["ranks"])]
    for process in ranks:
        process.start()
    deadline = time.monotonic() + PATIENCE
    for process in ranks:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
    print("statuses", json.dumps([process.exitcode for process in ranks]), flush=True)
