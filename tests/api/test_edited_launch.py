"""A written job is what its launch.sh starts."""

import re
import shutil
from pathlib import Path

import pytest

import cfgx
from tests.api.test_claims import verdict_on
from tests.api.test_unread_code import convert, megatron, trainer

TARGETS = ["deepspeed", "colossalai", "colossalai-gpc", "huggingface", "megatron"]
EDITS = {
    "another program": (r"\$HERE/train\.py", "$HERE/train_v2.py"),
    "a missing program": (r"\$HERE/train\.py", "$HERE/absent.py"),
    "another folder": (r"\$HERE/train\.py", "$HERE/other/train.py"),
    "a stop": (r'"\$@"', '--stop-at-step 3 "$@"'),
    "a shortened flag": (r'"\$@"', '--stop 3 "$@"'),
    "a second launch": (r'"\$@"', '"$@"\ntorchrun --nproc_per_node 2 "$HERE/train_v2.py"'),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit(folder, pattern, replacement):
    path = Path(folder, "launch.sh")
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count
    path.write_text(text)


@pytest.mark.parametrize("target", TARGETS)
def test_an_edited_launch_is_not_the_same(target):
    convert(megatron("--split 90,10,0"), target)
    assert cfgx.diff("run.sh", f"{target}/launch.sh").same_training is True
    other = Path(target, "train.py").read_text() + "\ntorch.manual_seed(5)\n"
    Path(target, "other").mkdir()
    for name in ("train_v2.py", "other/train.py"):
        Path(target, name).write_text(other)
    unnoticed = []
    for index, (name, change) in enumerate(EDITS.items()):
        folder = shutil.copytree(target, f"edited{index}")
        edit(folder, *change)
        found = cfgx.diff("run.sh", f"{folder}/launch.sh" if index % 2 else folder)
        if found.same_training or verdict_on(found.left, found.right).status == "passed":
            unnoticed.append(name)
    assert unnoticed == []


@pytest.mark.parametrize("target", TARGETS[:4])
def test_ranks_that_the_job_refuses(target):
    convert(megatron("--split 90,10,0"), target)
    edit(target, r"--nproc_per_node \S+", "--nproc_per_node 4")
    assert not cfgx.diff("run.sh", target).same_training


def test_a_step_before_the_launch_and_a_stop_at_the_end_change_nothing():
    convert(megatron("--split 90,10,0"), "deepspeed")
    edit("deepspeed", r"(?m)^torchrun", "python tools/prepare.py --split 1\ntorchrun")
    edit("deepspeed", r'"\$@"', '--stop-at-step 100 "$@"')
    assert cfgx.diff("run.sh", "deepspeed").same_training is True


@pytest.mark.parametrize(("name", "is_same"), [("model", True), ("gpt2", None)])
def test_the_variable_for_the_starting_weights(name, is_same):
    convert(trainer(flags="--model_name_or_path model"), "deepspeed")
    edit("deepspeed", r"(?m)^torchrun", f"export PRETRAINED_MODEL={name}\ntorchrun")
    assert cfgx.diff("run.sh", "deepspeed").same_training is is_same


def test_two_values_of_a_required_input():
    Path(trainer()).write_text(
        Path("run.sh").read_text().replace("--max_steps 100", "--lr_scheduler_type constant")
    )
    convert("run.sh", "deepspeed")
    for steps in (10, 20):
        edit(
            shutil.copytree("deepspeed", f"s{steps}"),
            r"(?m)^export STEPS_PER_EPOCH=.*",
            f"export STEPS_PER_EPOCH={steps}",
        )
    assert "launch.sh: STEPS_PER_EPOCH" in cfgx.diff("s10", "s20").unknown_keys
