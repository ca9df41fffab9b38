import shutil
from pathlib import Path

import pytest

import cfgx

STORY = Path(__file__).parents[3] / "examples/stories/2-offload-optimizer"


@pytest.mark.parametrize("entry", ["", "run.sh", "train.py"])
def test_the_findings_stand_at_their_lines(entry):
    findings = [f for f in cfgx.check(STORY / entry).findings if f.severity != "info"]
    assert {(f.code, f.severity, Path(f.position.path).name, f.position.line) for f in findings} == {
        ("offload-optimizer", "error", "optim.py", 8),
        ("unfilled-auto", "warning", "run.sh", 16),
        ("dead-section", "warning", "run.sh", 20),
        ("dead-section", "warning", "run.sh", 21),
    }
    assert all('nothing fills in its "auto"' in f.message for f in findings if f.code == "dead-section")


@pytest.mark.frameworks
@pytest.mark.thorough
def test_the_fixed_script_trains(framework_python, tmp_path):
    from tests.codemods.harness import Harness

    folder = Path(shutil.copytree(STORY, tmp_path / "story"))
    launch = folder / "run.sh"
    launch.write_text(launch.read_text().replace("--num_gpus 4", "--num_gpus 2"))
    assert [finding.code for finding in cfgx.check(folder, fix=True).fixed] == ["offload-optimizer"]
    assert cfgx.check(folder).ok
    built = "(groups, lr=lr, betas=(0.9, 0.95), weight_decay=0.1, adamw_mode=True)"
    assert built in (folder / "optim.py").read_text()
    harness = Harness(framework_python, tmp_path)
    try:
        rates = [rate for (rate,) in harness.run(folder, "deepspeed").rates]
    finally:
        harness.close()
    assert rates == pytest.approx([2e-4 * min(1, step / 4) for step in range(1, 9)])
