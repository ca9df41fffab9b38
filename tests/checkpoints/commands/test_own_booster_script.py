"""`check` and `rescale --checkpoint` on a user's Booster script."""

import shutil
from pathlib import Path

import pytest

import cfgx
from tests.checkpoints.commands.saved_runs import edit, resume_findings, save_for
from tests.checkpoints.core.states import config_of

pytestmark = pytest.mark.frameworks

LOADING = """    if args.load:
        booster.load_model(model, os.path.join(args.load, "model"))
        booster.load_optimizer(optimizer, os.path.join(args.load, "optimizer"))
    batches ="""


@pytest.fixture
def job(tmp_path, monkeypatch, framework_python):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parents[3] / "examples/colossalai", "own")
    flag = 'parser.add_argument("--load")\n    return parser'
    edit(
        Path("own/train.py"),
        "import argparse",
        "import argparse, os",
        "return parser",
        flag,
        "    batches =",
        LOADING,
    )
    edit(Path("own/run.sh"), "--lr", "--load runs --lr")
    save_for("own/run.sh", Path("own/runs"), "colossalai", config=config_of(num_hidden_layers=1))
    return Path("own/run.sh")


def test_the_saved_groups_replace_the_jobs(job):
    assert resume_findings(job) == []
    edit(job.with_name("train.py"), "0.95", "0.99")
    assert resume_findings(job) == [("resume-overrides", "warning")]


def test_rescale_points_the_scripts_own_flag_at_the_new_folder(job):
    assert cfgx.rescale(job, 8, checkpoint="own/runs", write=True).written
    assert "--load runs-step3-ranks8 " in job.read_text()
    assert cfgx.show_checkpoint("own/runs-step3-ranks8").step == 3
