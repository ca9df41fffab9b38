"""A job that goes on from a checkpoint is never turned, unsaid, into one that starts from new weights."""

from pathlib import Path

import pytest

import cfgx
from tests.api.test_unread_code import convert, megatron, status, trainer

OTHERS = ["deepspeed", "colossalai", "colossalai-gpc", "huggingface"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def row(port, name="--load"):
    return next(each for each in port.ledger if each.setting == name)


def warns(port):
    return any(each.code == "checkpoint-not-converted" for each in port.findings)


def save_checkpoint(folder, step):
    Path(folder).mkdir()
    Path(folder, "latest_checkpointed_iteration.txt").write_text(step)


@pytest.mark.parametrize("target", OTHERS)
def test_another_runs_state_is_changed(target):
    port = convert(megatron("--load base --save out"), target)
    assert (row(port).fate, port.ok, status(port)) == ("changed", False, "failed")
    assert cfgx.diff("run.sh", target).same_training is False


@pytest.mark.parametrize(
    "flags", ["--load base", "--load $A --save $B", "--load out --save out --exit-on-missing-checkpoint"]
)
def test_other_ways_to_load_a_run(flags):
    assert row(convert(megatron(flags), "deepspeed")).fate == "changed"
    assert cfgx.diff("run.sh", "deepspeed").same_training is False


@pytest.mark.parametrize("target", OTHERS)
def test_weights_without_the_optimizer_are_a_required_input(target):
    port = convert(megatron("--load base --no-load-optim --no-load-rng --save out"), target)
    assert "PRETRAINED_MODEL" in [each.name for each in port.inputs]
    assert (port.ok, warns(port), status(port)) == (True, True, "partial")


@pytest.mark.parametrize(("step", "verdict"), [("release", "passed"), ("1", "partial"), ("500", "failed")])
def test_the_tracker_tells_whether_a_step_is_lost(step, verdict):
    save_checkpoint("base", step)
    assert status(convert(megatron("--load base --no-load-optim --save out"), "deepspeed")) == verdict


@pytest.mark.parametrize(
    "flags",
    [
        "--load base --save out",
        "--load base --no-load-optim --save out",
        "--load $1 --save $2",
        "--load $1 --save $1",
        "--load out --save out",
    ],
)
def test_megatron_carries_it(flags):
    port = convert(megatron(flags), "megatron")
    assert (row(port).fate, port.ok, warns(port)) == ("exact", True, False)
    assert cfgx.diff("run.sh", "megatron").same_training is True


@pytest.mark.parametrize(("flags", "is_ok"), [("--load out --save out", True), ("--load out", False)])
def test_a_second_conversion_judges_as_the_first(flags, is_ok):
    convert(megatron(flags), "megatron")
    assert convert("megatron", "deepspeed").ok is is_ok


@pytest.mark.parametrize("flags", ["--load out/ --save ./out", "--load $C --save $C"])
def test_resuming_its_own_run_is_no_difference(flags):
    port = convert(megatron(flags), "deepspeed")
    assert (port.ok, warns(port), status(port)) == (True, False, "passed")


@pytest.mark.parametrize("target", [*OTHERS, "megatron@0.19.0"])
def test_a_run_under_way_is_said_to_start_over(target):
    save_checkpoint("out", "40")
    source = megatron("--load out --save out --save-interval 10 --eval-interval 10")
    port = cfgx.convert(source, target, output="port", verify=False)
    assert (port.ok, warns(port), row(port).routine) == (True, True, False)
    assert "starts again" in row(port).note


@pytest.mark.parametrize(
    ("value", "target", "fate"),
    [
        ("out/checkpoint-200", "deepspeed", "changed"),
        ("out/checkpoint-200", "megatron", "changed"),
        ("out/checkpoint-200", "huggingface", "exact"),
        ("True", "deepspeed", "manual"),
    ],
)
def test_the_trainers_checkpoint(value, target, fate):
    port = convert(trainer(flags=f"--config_name model --resume_from_checkpoint {value}"), target)
    assert row(port, "--resume_from_checkpoint").fate == fate
    assert (cfgx.diff("run.sh", target).same_training is True) == (fate != "changed")
