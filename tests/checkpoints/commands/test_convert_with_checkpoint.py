"""`convert --checkpoint`. That the written jobs train on is shown by each framework's own tests."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cfgx.checkpoints.state import Progress
from tests.checkpoints.commands.saved_runs import contents, edit, save_for

JSON = ("--format", "json")


def convert(run, *more, target="deepspeed", job="run.sh", output="port", checkpoint="saved"):
    return run(
        "convert", job, "--to", target, "-o", output, "--checkpoint", checkpoint, "--no-verify", *JSON, *more
    )


def fates(result):
    return {row["setting"]: row["fate"] for row in result.json["ledger"]}


def start_seen_by(launch, folder, **variables):
    """START_CHECKPOINT as real bash hands it to torchrun."""
    stub = Path("bin/torchrun").absolute()
    stub.parent.mkdir(exist_ok=True)
    stub.write_text('#!/bin/sh\nprintf %s "$START_CHECKPOINT"\n')
    stub.chmod(0o755)
    variables["PATH"] = f"{stub.parent}:{os.environ['PATH']}"
    return subprocess.check_output(["bash", launch], cwd=folder, env=variables, text=True)


@pytest.mark.parametrize("target", ["megatron", "deepspeed", "colossalai", "huggingface"])
def test_the_written_job_starts_from_its_checkpoint_wherever_it_is_moved(run, tmp_path, target):
    before = contents(tmp_path / "saved")
    result = convert(run, target=target)
    assert result.status == 0 and fates(result)["--load"] == "equivalent"
    moved = result.json["checkpoint"]
    assert (moved["step"], moved["samples"], moved["compared"]["exp_avg"]) == (3, 24, 12)
    assert contents(tmp_path / "saved") == before
    home = Path("port").rename("new place").absolute()
    assert start_seen_by(home / "launch.sh", "/") == str(home / "checkpoint")
    assert start_seen_by(home / "launch.sh", "/", START_CHECKPOINT="") == ""
    assert run("checkpoint", "show", home / "checkpoint", *JSON).json["format"].startswith(target)
    assert "resume" not in run("check", home).out


def test_a_job_in_a_container_is_passed_the_variable_by_convert_and_by_rescale(run):
    edit(Path("run.sh"), "torchrun", "cd /tmp\ndocker run image torchrun")
    assert convert(run).status == 0
    run("convert", "run.sh", "--to", "deepspeed", "-o", "later", "--no-verify")
    assert (
        run("rescale", "later", "--to-world-size", 2, "--checkpoint", "port/checkpoint", "--write").status
        == 0
    )
    for launch in (Path("port/launch.sh"), Path("later/launch.sh")):
        assert launch.read_text().count('START_CHECKPOINT="$START_CHECKPOINT"') == 1


def cut_a_shard():
    shard = next(Path("saved").rglob("*.distcp"))
    os.truncate(shard, shard.stat().st_size // 2)


@pytest.mark.parametrize(
    ("spoil", "options", "code"),
    [
        (cut_a_shard, {}, "checkpoint-not-whole"),
        (lambda: edit(Path("run.sh"), "--num-layers 1", "--num-layers 2"), {}, "checkpoint-mismatch"),
        (lambda: edit(Path("run.sh"), "heads 2", "heads 4"), {}, "checkpoint-mismatch"),
        (lambda: None, {"checkpoint": "nothing"}, "no-checkpoint"),
        (lambda: None, {"checkpoint": ""}, "usage"),
        (lambda: None, {"target": "colossalai-gpc"}, "unsupported-checkpoint"),
        (lambda: None, {"output": "saved/port"}, "output-in-source"),
        (lambda: (os.mkdir("port"), Path("port/train.py").write_text("mine")), {}, "output-exists"),
    ],
)
def test_a_refusal_comes_before_the_worker_and_writes_nothing(
    run, tmp_path, monkeypatch, spoil, options, code
):
    monkeypatch.setenv("CFGX_FRAMEWORK_PYTHON", "no-such-python")
    spoil()
    before = contents(tmp_path)
    result = convert(run, **options)
    assert (result.status, result.codes) == (2, [code])
    assert contents(tmp_path) == before


def test_without_the_option_the_rows_of_a_loaded_checkpoint_name_it(run):
    convert(run)
    for job, setting, fate in (("run.sh", "--load", "manual"), ("port", "START_CHECKPOINT", "changed")):
        ledger = run("convert", job, "--to", "colossalai", "--no-verify", "--force", *JSON).json["ledger"]
        (row,) = (row for row in ledger if row["setting"] == setting)
        assert row["fate"] == fate and "--checkpoint" in row["note"]
        assert "export START_CHECKPOINT" not in Path("cfgx-out/colossalai/launch.sh").read_text()


def test_state_that_the_source_lacks_is_a_changed_row(run):
    run("checkpoint", "convert", "saved", "--to", "huggingface", "-o", "weights", "--weights-only")
    result = convert(run, checkpoint="weights")
    assert result.status == 1 and fates(result)["checkpoint: optimizer state"] == "changed"
    assert convert(run, "--allow", "checkpoint", checkpoint="weights").status == 0


@pytest.mark.parametrize("target", ["megatron", "deepspeed", "huggingface"])
def test_the_checkpoint_gives_the_vocabulary_and_replaces_the_starting_weights(run, target):
    tokenizer = "HuggingFaceTokenizer --tokenizer-model mine --pretrained-checkpoint base"
    edit(Path("run.sh"), "NullTokenizer --vocab-size 40", tokenizer)
    result = convert(run, target=target)
    assert (result.status, result.json["inputs"]) == (0, [])
    assert result.json["target"]["plan"]["model"]["vocab"] == 64


def test_a_second_run_goes_on_and_only_force_replaces_another_checkpoint(run):
    assert convert(run).status == 0
    os.remove("port/train.py")  # as if it had been killed there
    again = convert(run)
    assert again.status == 0 and Path("port/train.py").exists()
    assert again.json["checkpoint"]["resumed"] == again.json["checkpoint"]["size"]
    save_for("run.sh", Path("later"), progress=Progress(6, 6, 6, 48))
    assert convert(run, checkpoint="later").codes == ["output-exists"]
    shutil.copytree("port/checkpoint", "port/output/step-3")
    forced = convert(run, "--force", checkpoint="later")
    assert forced.status == 0 and "stale-output" in forced.codes
    assert json.loads(Path("port/checkpoint/progress.json").read_text())["step"] == 6


def test_a_worker_that_dies_leaves_no_job_behind(run, monkeypatch):
    monkeypatch.setenv("CFGX_FRAMEWORK_PYTHON", shutil.which("false"))
    assert convert(run).codes == ["conversion-failed"] and not Path("port").exists()


def test_the_worker_ends_with_its_caller(run, tmp_path):
    from cfgx.runtime import checkpoint_worker

    os.mkfifo("request.json")  # it waits there for ever
    command = [sys.executable, checkpoint_worker.__file__, "request.json", "result.json"]
    assert subprocess.run(command, stdin=subprocess.DEVNULL, timeout=60).returncode == 130


def test_a_convert_without_the_option_imports_nothing_for_checkpoints(run):
    code = "import sys; from cfgx.cli.running import run; run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "convert", "run.sh", "--to", "deepspeed", "--no-verify"]
    modules = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert "cfgx.api.converting" in modules
    own = ("cfgx.checkpoints", "cfgx.checks.resuming", "cfgx.translator.continuing", "cfgx.cli.checkpoint")
    assert not [name for name in modules if name.startswith(own)]
