"""`python -m scripts.measure_memory_engines ENGINE FOLDER`: run the cases of FOLDER/cases.json."""

import gc
import importlib
import json
import os
import sys
import time
from functools import cache, partial
from pathlib import Path

from cfgx.runtime.drivers import kernels, ranks, serving

SECONDS_A_CASE = 180


def be_rank(engine, case, rank, port, path):
    world = str(case["world"])
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=world, LOCAL_WORLD_SIZE=world)
    os.environ.update(MASTER_ADDR=ranks.LOOPBACK, MASTER_PORT=str(port))
    os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0")
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(engine().measure(case)))
    draft.rename(path)
    ranks.linger()


def run(engine, case, stem):
    paths, log = [Path(f"{stem}.{rank}.json") for rank in range(case["world"])], Path(f"{stem}.log")
    building = kernels.BUILD_SECONDS if case.get("device") == "cuda" else 0
    deadline = time.monotonic() + SECONDS_A_CASE + building
    with ranks.rendezvous(ranks.LOOPBACK, log) as port:
        alive = [
            ranks.fork(partial(be_rank, engine, case, n, port, path), log) for n, path in enumerate(paths)
        ]
        try:
            while (
                len(alive) == len(paths) and time.monotonic() < deadline and not all(map(Path.exists, paths))
            ):
                time.sleep(0.05)
                alive = [pid for pid in alive if not os.waitpid(pid, os.WNOHANG)[0]]
        finally:
            ranks.end(alive)


def main():
    name, folder = sys.argv[1], Path(sys.argv[2])
    cases = json.loads((folder / "cases.json").read_text())
    device = "cuda" if any(case.get("device") == "cuda" for case in cases) else "cpu"
    os.environ.update(OMP_NUM_THREADS="1", DS_ACCELERATOR=device, TORCHDYNAMO_DISABLE="1")
    os.environ.update(CFGX_RUN_FOLDER=str(folder))
    serving.stay_on_loopback()
    kernels.find_toolkit()

    @cache
    def engine():
        module = importlib.import_module(f"{__package__}.{name}_engine")
        module.prepare(device)
        gc.freeze()  # a census then walks only what a case has made
        return module

    if device == "cpu":  # on CUDA each rank imports for itself, since the frameworks touch it on import
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        engine()
    for number, case in enumerate(cases):
        run(engine, case, folder / str(number))
    os._exit(0)


main()
