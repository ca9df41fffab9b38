import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

SECRET = "424242"


class Server(NamedTuple):
    url: str
    folder: Path
    pid: int


@contextmanager
def serving(folder, seconds=10):
    command = [sys.executable, "-m", "cfgx", "serve", "--port", "0", "--timeout", str(seconds)]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | {"SIZE": SECRET}, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Server(process.stdout.readline().split()[2], folder, process.pid)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """`cfgx serve` on a free loopback port, with a secret in its folder and in its environment."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "site.sh").write_text(f"SIZE={SECRET}\n")
    (folder / "site_values.py").write_text(f"SIZE = {SECRET}\n")
    (folder / "ds.json").write_text(f'{{"train_batch_size": {SECRET}}}')
    (folder / "requirements.txt").write_text(f"deepspeed==0.9.{SECRET[:4]}\n")
    with serving(folder) as started:
        yield started


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def written(tmp_path):
    """`written(files, *arguments)`: what the command line writes for the same files, by path."""

    def convert(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-m", "cfgx", "convert", ".", "--no-verify", *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        paths = (path for path in (tmp_path / "cfgx-out").rglob("*") if path.is_file())
        return {str(path.relative_to(tmp_path)): path.read_bytes() for path in paths}

    return convert
