"""`check` on a Trainer job. The verdicts follow `Trainer.train` and `_load_optimizer_and_scheduler`."""

import json
import os

import pytest

import cfgx
from tests.checkpoints.commands.saved_runs import edit, resume_findings, save_for
from tests.checkpoints.core.states import config_of

RUN = """torchrun --nproc_per_node 2 run_clm.py --model_name_or_path model --do_train --max_steps 8 \\
  --per_device_train_batch_size 2 --learning_rate 3e-3 --output_dir out \\
  --resume_from_checkpoint out/checkpoint-3
"""
REFUSED, OVERRIDES = [("resume-refused", "error")], [("resume-overrides", "warning")]


@pytest.fixture
def job(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(config_of(num_hidden_layers=1)))
    (tmp_path / "ds.json").write_text('{"train_batch_size": "auto", "zero_optimization": {"stage": 2}}')
    (tmp_path / "run.sh").write_text(RUN)
    save_for(tmp_path / "run.sh", tmp_path / "out/checkpoint-3", "huggingface")
    return tmp_path / "run.sh"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("--do_train", "--do_train", []),
        ("3e-3", "1e-3", OVERRIDES),
        ("out/checkpoint-3", "True --adam_beta2 0.9", OVERRIDES),
        ("--do_train", "--do_train --deepspeed ds.json", REFUSED),
        ("out/checkpoint-3", "out/checkpoint-9", []),
    ],
)
def test_an_edit_is_held_to_the_checkpoint(job, old, new, expected):
    edit(job, old, new)
    assert resume_findings(job) == expected


def test_a_missing_scheduler_is_a_silent_loss(job):
    os.remove(job.parent / "out/checkpoint-3/scheduler.pt")
    assert resume_findings(job) == [("resume-loses", "warning")]


def test_another_width_is_refused_but_the_script_may_resize_the_vocabulary(job):
    config = job.parent / "model/config.json"
    config.write_text(json.dumps(config_of(num_hidden_layers=1, vocab_size=999)))
    assert resume_findings(job) == []
    config.write_text(json.dumps(config_of(num_hidden_layers=1, intermediate_size=8)))
    assert resume_findings(job) == REFUSED


@pytest.mark.parametrize(("release", "is_overridden"), [("4.51.3", True), ("5.27.1", False)])
def test_older_releases_take_the_micro_batch_from_the_checkpoint(job, release, is_overridden):
    edit(job, "batch_size 2", "batch_size 4")
    findings = cfgx.check(job, dialect=f"huggingface@{release}").findings
    assert any(f.code == "resume-overrides" and "batch.micro" in f.message for f in findings) == is_overridden
