import json
import os
import shutil
import socket
import subprocess

import pytest

from cfgx.base.findings import CfgxError
from cfgx.runtime.drivers.protocol import BUNDLE_FILE
from cfgx.smoke.bundle import compare_bundle, is_bundle, write_bundle
from cfgx.smoke.options import SmokeOptions
from tests.smoke.jobs import REFERENCE, module


@pytest.mark.frameworks
def test_runs_elsewhere_under_torchrun_and_is_compared_afterwards(framework_python, tmp_path):
    write_bundle(REFERENCE, module(tmp_path / "job"), tmp_path / "here", SmokeOptions(execute=True))
    shutil.rmtree(tmp_path / "job")
    bundle = (tmp_path / "here").rename(tmp_path / "there")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    survey = (bundle / "drivers/gpus.py").read_text()
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    for side in ("source", "target"):
        if side == "source":  # it is told of one GPU, which then fails as CUDA really does without one
            (bundle / "drivers/gpus.py").write_text(f"{survey}\nsurvey = lambda rank: [Gpu(0, 'one')]\n")
        else:
            (bundle / "drivers/gpus.py").write_text(survey)
        command = [framework_python, *torchrun.split(), "drivers/main.py", side]
        subprocess.run(
            command, cwd=bundle, check=True, timeout=600, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        )

    verdict = compare_bundle(bundle)
    assert (verdict.status, verdict.gaps, verdict.faults) == ("passed", [], [])
    assert "target: sharding stage (1) was observed" in verdict.checked
    assert verdict.device == "cpu"
    assert any(
        note.startswith("source: it ran on the CPU, since the GPU could not") for note in verdict.notes
    )

    (bundle / "traces" / "target" / "fp32.json").unlink()
    assert "wrote no trace" in compare_bundle(bundle).faults[0]
    (bundle / "traces" / "target" / "fp32.json").write_text('{"outcome": "do')
    with pytest.raises(CfgxError, match="damaged"):
        compare_bundle(bundle)


def test_a_bundle_that_was_not_run_says_how_to_run_it(tmp_path):
    write_bundle(REFERENCE, REFERENCE, tmp_path)
    assert is_bundle(tmp_path)
    with pytest.raises(CfgxError, match="has not been run") as caught:
        compare_bundle(tmp_path)
    assert "torchrun" in caught.value.finding.hint


def test_only_a_bundle_is_replaced_and_only_by_force(tmp_path):
    write_bundle(REFERENCE, REFERENCE, tmp_path / "bundle")
    write_bundle(REFERENCE, REFERENCE, tmp_path / "bundle", force=True)
    for folder, force in ((tmp_path / "bundle", False), (tmp_path, True)):
        with pytest.raises(CfgxError, match="not empty"):
            write_bundle(REFERENCE, REFERENCE, folder, force=force)


def test_a_bundle_of_a_later_version_is_refused_by_its_version(tmp_path):
    write_bundle(REFERENCE, REFERENCE, tmp_path)
    assert json.loads((tmp_path / BUNDLE_FILE).read_text())["version"] == 1
    (tmp_path / BUNDLE_FILE).write_text('{"version": 2, "jobs": []}')
    with pytest.raises(CfgxError, match="has version 2, and this cfgx reads version 1") as caught:
        compare_bundle(tmp_path)
    assert caught.value.finding.hint == "Upgrade cfgx."
