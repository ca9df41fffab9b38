import json
import os
import subprocess
from pathlib import Path

import pytest

from cfgx.schemas.keys import schema

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def real(framework_python, tmp_path_factory):
    report = tmp_path_factory.mktemp("drift") / "report.json"
    # A launcher's variables must not reach the defaults.
    env = {
        **os.environ,
        "DS_ACCELERATOR": "cpu",
        "OMP_NUM_THREADS": "1",
        "LOCAL_RANK": "3",
        "WORLD_SIZE": "8",
    }
    command = [framework_python, Path(__file__).with_name("drift_probe.py"), report]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(report.read_text())


def agrees(ours, theirs):
    return "<object>" in str(theirs) or json.loads(json.dumps(ours)) == theirs


def test_the_tables_are_what_the_installed_frameworks_give(real):
    assert real["status"] == 0, f"Run scripts/extract_schemas.py:\n{real['printed']}"


@pytest.mark.parametrize("name", ["torch", "colossalai"])
def test_arguments_are_those_of_the_live_signatures(real, name):
    assert len(real[name]) > 30
    for owner, parameters in real[name].items():
        ours = schema(name).arguments(owner)
        positional = [key.dest for key in ours if key.position is not None]
        assert positional == [parameter for parameter, _ in parameters][: len(positional)], owner
        assert {key.dest for key in ours} == set(dict(parameters)), owner
        assert [key.name for key in ours if not agrees(key.default, dict(parameters)[key.dest])] == []


def test_every_key_that_deepspeed_looks_up_is_known(real):
    assert len(real["looked_up"]) > 80
    assert [path for path in real["looked_up"] if path not in schema("deepspeed")] == []


def test_deepspeed_defaults_are_those_of_the_live_models(real):
    table = schema("deepspeed")
    assert len(real["fields"]) > 150
    assert [path for path in real["fields"] if not table[path].exists_in(None)] == []
    assert [
        path for path, default in real["fields"].items() if not agrees(table[path].default, default)
    ] == []
