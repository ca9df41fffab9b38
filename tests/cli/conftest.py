import json
from pathlib import Path
from typing import NamedTuple

import pytest

from cfgx.cli.running import run


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def codes(self):
        return [finding["code"] for finding in self.json["findings"]]


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def cfgx(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, on a machine without the frameworks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CFGX_CACHE_DIR", str(tmp_path.parent / "no-cache"))
    monkeypatch.delenv("CFGX_FRAMEWORK_PYTHON", raising=False)

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call
