"""Written scripts, run by real bash with a torchrun that prints its arguments."""

import os
import subprocess

import pytest

from cfgx.codegen.launcher import Nodes, fill_nodes, keep_nodes, torchrun
from cfgx.codegen.shell import FlagArrays, ShellScript, beside_script, required_variable, words


def run(tmp_path, text, **variables):
    (tmp_path / "torchrun").write_text('#!/bin/bash\nprintf "%s\\n" "$@"\n')
    (tmp_path / "torchrun").chmod(0o755)
    (tmp_path / "launch.sh").write_text(text)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **variables}
    return subprocess.run(["bash", tmp_path / "launch.sh"], env=environment, capture_output=True, text=True)


def launch(nodes, arrays):
    command = torchrun(nodes, beside_script("train.py"))
    return ShellScript(
        header=["# A job."], setup=nodes.assignments(), arrays=arrays, command=command
    ).render()


def test_values_reach_the_program_as_they_were(tmp_path):
    arrays = FlagArrays(("FIRST", "EMPTY", "LAST"))
    arrays.add("LAST", "--name", words("--name", "it's $(a) b"))
    arrays.add("FIRST", "--lr", words("--lr", 0.1 * 3e-3, 65536.0))
    arrays.add("LAST", "--lr", words("--lr", 1))
    done = run(tmp_path, launch(Nodes(1, 2), arrays))
    assert done.stdout.splitlines() == [
        *["--nnodes", "1", "--nproc_per_node", "2", "--node_rank", "0"],
        *["--master_addr", "localhost", "--master_port", "29500", f"{tmp_path}/train.py"],
        *["--lr", "3e-4", "65536", "--name", "it's $(a) b"],
    ]


def test_a_required_variable_stops_the_script(tmp_path):
    arrays = FlagArrays(("DATA",))
    arrays.add("DATA", "--data", words("--data", required_variable("DATA", "the corpus")))
    text = launch(Nodes(1, 1), arrays)
    stopped = run(tmp_path, text)
    assert stopped.returncode and not stopped.stdout and "DATA: the corpus" in stopped.stderr
    assert run(tmp_path, text, DATA="a b").stdout.endswith("--data\na b\n")


def test_several_nodes_need_their_rank_and_address(tmp_path):
    text = ShellScript(header=[], command=torchrun(Nodes(2, 8), "train.py", variables=False)).render()
    assert "NODE_RANK" in run(tmp_path, text).stderr
    started = run(tmp_path, text, NODE_RANK="1", MASTER_ADDR="first").stdout.split()
    assert " ".join(started[:8]) == "--nnodes 2 --nproc_per_node 8 --node_rank 1 --master_addr first"


@pytest.mark.parametrize(
    ("world", "stated", "nodes"), [(32, 16, (2, 16)), (6, 4, (1, 6)), (18, None, (3, 6)), (11, 8, (11, 1))]
)
def test_stated_nodes_are_kept_where_the_ranks_fill_them(world, stated, nodes):
    assert keep_nodes(world, stated) == nodes


def test_filled_nodes_stay_within_their_size():
    assert fill_nodes(6, 4) == (2, 3)
