"""The launcher for a job on several hosts. `scripts/codemod_hosts.py` runs it beside DeepSpeed's."""

import os
import shlex
import subprocess
import sys

import pytest

from cfgx.codemods.deepspeed_to_colossalai.hosts import LAUNCHER

HOSTS = "# ours\none slots=3\n\n#two slots=3\nthree slots=2\nfour  slots=2\n"


def launch(folder, line, ssh='echo "$@" > "$(mktemp -p "$SEEN")"'):
    """No host is reached: `ssh` is a script that writes its arguments down."""
    (folder / "hosts").write_text(HOSTS)
    (folder / "seen").mkdir()
    (folder / "ssh").write_text(f"#!/bin/sh\n{ssh}\n")
    (folder / "ssh").chmod(0o755)
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "SEEN": str(folder / "seen"), "NCCL_A": "b c"}
    command = [sys.executable, LAUNCHER, "-H", "hosts", "--master_addr", "127.0.0.1", *shlex.split(line)]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=60)
    return done, {
        words[1]: words for each in (folder / "seen").iterdir() if (words := shlex.split(each.read_text()))
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"one": "0,1,2", "three": "0,1", "four": "0,1"}),
        ("--num_nodes 2 --num_gpus 1", {"one": "0", "three": "0"}),
        ("--include four@one:2,0", {"one": "0,2", "four": "0,1"}),
        ("--exclude three@four:0", {"one": "0,1,2", "four": "1"}),
        ("--include four --force_multi", {"four": "0,1"}),
    ],
)
def test_each_host_gets_its_gpus(tmp_path, options, expected):
    done, seen = launch(tmp_path, f"{options} train.py --name 'a b' --num_gpus 9")
    assert done.returncode == 0 and seen.keys() == expected.keys()
    for rank, (host, gpus) in enumerate(expected.items()):
        counts = f"--nproc_per_node={gpus.count(',') + 1}", f"--nnodes={len(expected)}", f"--node_rank={rank}"
        assert {f"CUDA_VISIBLE_DEVICES={gpus}", "NCCL_A=b c", *counts} <= set(seen[host])
        assert seen[host][-5:] == ["train.py", "--name", "a b", "--num_gpus", "9"]


def test_a_host_that_fails_ends_the_job(tmp_path):
    assert launch(tmp_path, "train.py", ssh='[ "$2" = three ] && exit 7; exec sleep 600')[0].returncode == 7


@pytest.mark.parametrize("options", ["--include two", "--include one:3", "-H missing --num_nodes 2"])
def test_a_gpu_that_is_not_listed_starts_nothing(tmp_path, options):
    done, seen = launch(tmp_path, f"{options} train.py")
    assert done.returncode == 1 and "Traceback" not in done.stderr and not seen
