"""Output that cannot be written is named as such, and is never taken for a verdict."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

JOB = str(Path(__file__).parents[2] / "examples/megatron")


def show(output, form):
    command = [sys.executable, "-m", "cfgx", "show", JOB, "--format", form]
    return subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, check=False)


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_full_disk(form):
    with open("/dev/full", "w") as full:
        ended = show(full, form)
    assert ended.returncode == 2
    assert "the disk is full" in ended.stderr and "Traceback" not in ended.stderr


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    ended = show(writer, "text")
    os.close(writer)
    assert ended.returncode == 2
    assert "the pipe was closed" in ended.stderr and "Traceback" not in ended.stderr
