"""Runs in the frameworks' interpreter: imports them once, then forks the ranks of each script it is sent."""

import importlib
import json
import os
import runpy
import signal
import sys
import time
from functools import partial
from pathlib import Path

os.environ.update(DS_ACCELERATOR="cpu", OMP_NUM_THREADS="1")
REPLIES = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.dont_write_bytecode = True
PACKAGE = Path(__file__).parents[2] / "cfgx"
sys.path[:1] = [str(PACKAGE / "smoke/before_after/recorder"), str(PACKAGE / "runtime")]
SLOW_TO_IMPORT = (
    "deepspeed.runtime.zero.muon.muon_optimizer",
    "deepspeed.runtime.zero.muon.original_muon",
    "deepspeed.runtime.zero.stage3",
    "torch._dynamo",
    "colossalai.booster.plugin",
    "colossalai.legacy",
    "colossalai.nn.lr_scheduler",
    "transformers.optimization",
)
TIMEOUT = 240


def be_rank(request, rank, port):
    world = str(request["world"])
    os.environ.update(request["environment"], RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=world)
    os.environ.update(LOCAL_WORLD_SIZE=world, MASTER_ADDR=ranks.LOOPBACK, MASTER_PORT=str(port))
    os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0")
    os.chdir(request["folder"])
    for name in ("torch", *request["frameworks"]):
        if name != "torch":
            importlib.import_module("drivers.attaching").stand_in(name)
        recorder.attach(name)
    script, *arguments = request["argv"]
    sys.path[:2] = [os.path.dirname(os.path.abspath(script))]
    sys.argv = [script, *[f"--local_rank={rank}"] * request["passes_local_rank"], *arguments]
    runpy.run_path(script, run_name="__main__")
    recorder.finish()
    Path(request["out"], f"{rank}.done").touch()
    ranks.linger()


def run(request):
    if "megatron" in request["frameworks"]:
        os.environ["TORCHDYNAMO_DISABLE"] = "1"  # Megatron would compile its fused functions for a minute
        importlib.import_module("megatron.training.training")
    out = Path(request["out"])
    with ranks.rendezvous(ranks.LOOPBACK, out / "log") as port:
        alive = [ranks.fork(partial(be_rank, request, n, port), out / "log") for n in range(request["world"])]
        deadline = time.monotonic() + TIMEOUT
        try:
            while len(list(out.glob("*.done"))) < request["world"]:
                time.sleep(0.02)
                for pid in alive:
                    if os.waitpid(pid, os.WNOHANG)[0]:
                        alive.remove(pid)
                        return False
                if time.monotonic() > deadline:
                    os.kill(alive[0], signal.SIGUSR1)
                    time.sleep(0.5)
                    return False
            return True
        finally:
            ranks.end(alive)


if __name__ == "__main__":
    recorder, ranks = importlib.import_module("cfgx_recorder"), importlib.import_module("drivers.ranks")
    for name in SLOW_TO_IMPORT:
        importlib.import_module(name)
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line))), file=REPLIES, flush=True)
