"""A user's script saves on two ranks. `check` and `rescale --checkpoint` then take it to one."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import cfgx
from tests.checkpoints.commands.saved_runs import edit, resume_findings

pytestmark = pytest.mark.frameworks

TRAIN = """import argparse, json
import deepspeed, torch

parser = argparse.ArgumentParser()
parser.add_argument("--resume")
args = parser.parse_args()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
samples = torch.randn(6, 4, 2, 8)
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config="ds.json")
if args.resume:
    engine.load_checkpoint(args.resume)
rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
for step in range(engine.global_steps, 6):
    for batch in samples[step, rank::size]:
        engine.backward((engine(batch.to(engine.device)) - 1).square().mean())
        engine.step()
    if step == 2:
        engine.save_checkpoint("saved")
if rank == 0:
    json.dump(model[2].weight[0].tolist(), open("weights.json", "w"))
"""
CONFIG = {
    "train_batch_size": 8,
    "train_micro_batch_size_per_gpu": 2,
    "gradient_clipping": 1.0,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "betas": [0.9, 0.95], "torch_adam": True}},
    "zero_optimization": {"stage": 1},
}
REFUSED, OVERRIDES = [("resume-refused", "error")], [("resume-overrides", "warning")]


def train(folder):
    command = [sys.executable, "-m", "cfgx", "env", "run", "--", "bash", "run.sh"]
    subprocess.run(command, cwd=folder, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    return json.loads((folder / "weights.json").read_text())


@pytest.fixture(scope="module")
def finished(framework_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "train.py").write_text(TRAIN)
    (folder / "ds.json").write_text(json.dumps(CONFIG))
    (folder / "run.sh").write_text("torchrun --standalone --nproc_per_node 2 train.py --resume saved\n")
    return folder, train(folder)


@pytest.fixture
def job(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "job") / "run.sh"


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("run.sh", "--resume", "--resume", []),
        ("run.sh", "per_node 2", "per_node 4", REFUSED),
        ("run.sh", "per_node 2", "per_node ${GPUS:-4}", [("resume-refused", "warning")]),
        ("run.sh", "saved", "saved/global_step3", [("resume-loses", "warning")]),
        ("ds.json", '"stage": 1', '"stage": 2', []),
        ("ds.json", '"stage": 1', '"stage": 3', REFUSED),
        ("ds.json", "0.01", "0.02", OVERRIDES),
        ("ds.json", "0.95", "0.99", OVERRIDES),
        ("ds.json", '"gradient_clipping": 1.0', '"gradient_clipping": 2.0', OVERRIDES),
        ("ds.json", '"train_batch_size": 8', '"train_batch_size": 16', [("resume-differs", "warning")]),
        ("ds.json", '{"train', '{"checkpoint": {"load_universal": true}, "train', REFUSED),
    ],
)
def test_check_says_what_the_engine_would_do(job, name, old, new, expected):
    edit(job.with_name(name), old, new)
    assert resume_findings(job) == expected


def test_the_rescaled_script_ends_with_the_same_weights(finished, job):
    result = cfgx.rescale(job, 1, checkpoint=job.with_name("saved"), write=True)
    assert result.written and "--resume saved-step3-ranks1" in job.read_text()
    assert resume_findings(job) == []
    shutil.rmtree(job.with_name("saved"))
    assert train(job.parent) == pytest.approx(finished[1], abs=1e-6)
    assert not job.with_name("saved").exists()  # it did not take step 3 again
