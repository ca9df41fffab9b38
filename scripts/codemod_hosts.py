"""Start one job through a host file before and after 'deepspeed->colossalai', and compare ranks and losses.

    python scripts/codemod_hosts.py FRAMEWORKS_PYTHON

Both launchers are the real ones, and both hosts are this machine: `ssh` and `pdsh` are local scripts.
"""

import json
import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from cfgx import codemod
from cfgx.smoke.before_after.records import recorder_environment

TRAIN = """import argparse, json, os
import deepspeed, torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=-1)
parser.add_argument("--name")
args = parser.parse_args()
torch.manual_seed(0)
net = torch.nn.Linear(4, 1)
config = {"train_batch_size": 12, "train_micro_batch_size_per_gpu": 2}
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
engine = deepspeed.initialize(model=net, optimizer=optimizer, config=config)[0]
data, losses = torch.Generator().manual_seed(engine.global_rank), []
for _ in range(8):
    loss = (engine(torch.randn(2, 4, generator=data)) - 1).square().mean()
    engine.backward(loss)
    engine.step()
    losses.append(loss.item())
place = [args.local_rank, args.name, *map(os.environ.get, ("WORLD_SIZE", "CUDA_VISIBLE_DEVICES", "OWN"))]
with open(f"rank{engine.global_rank}.json", "w") as stream:
    json.dump([place, losses], stream)
"""
TOOLS = {
    "ssh": 'exec bash -c "${@: -1}"',
    "pdsh": """IFS=, read -ra hosts <<< "$5"; shift 5; line="$*"
for rank in "${!hosts[@]}"; do bash -c "${line//%n/$rank}" & done; wait""",
}


def main(python):
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        tools, old, new = (Path(folder, name) for name in ("tools", "old", "new"))
        tools.mkdir()
        old.mkdir()
        for name, text in TOOLS.items():
            (tools / name).write_text(f"#!/bin/bash\n{text}\n")
            (tools / name).chmod(0o755)
        (old / "train.py").write_text(TRAIN)
        (old / "hosts").write_text("localhost slots=2\n127.0.0.1 slots=2\n")
        (old / ".deepspeed_env").write_text("OWN=1\n")
        options = f"-H hosts --exclude 127.0.0.1:0 --master_addr 127.0.0.1 --master_port {port}"
        (old / "run.sh").write_text(f"deepspeed {options} train.py --name 'a b'\n")
        shutil.copytree(old, new)
        assert codemod(new, "deepspeed", "colossalai", write=True).ok
        path = os.pathsep.join([str(tools), os.path.dirname(python), os.environ["PATH"]])
        local = {"PATH": path, "DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
        for each in (old, new):
            variables = os.environ | local | recorder_environment(each)  # with the CPU stand-ins
            subprocess.run(["bash", "run.sh"], cwd=each, env=variables, check=True)
        for rank in range(3):
            before, after = (json.loads((each / f"rank{rank}.json").read_text()) for each in (old, new))
            print(rank, before, after, sep="\n  ")
            assert before[0] == after[0]
            assert all(math.isclose(*pair, rel_tol=1e-5) for pair in zip(before[1], after[1], strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
