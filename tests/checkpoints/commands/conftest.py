import sys

import pytest

from tests.checkpoints.commands.saved_runs import megatron_run
from tests.cli.conftest import cfgx  # noqa: F401


@pytest.fixture
def run(cfgx, tmp_path, monkeypatch):  # noqa: F811
    """The command, beside run.sh and its checkpoint `saved`. In fp32 the worker needs no torch."""
    monkeypatch.setenv("CFGX_FRAMEWORK_PYTHON", sys.executable)
    megatron_run(tmp_path)
    return cfgx
