"""The command, and what it promises about the disk."""

import json
import os
import subprocess

import pytest

from cfgx import codemod
from cfgx.cli.running import run
from cfgx.codemods.engine import applying
from tests.codemods.helpers import lay_out

WAY = "deepspeed->colossalai"
OLD = "from deepspeed.ops.adam import FusedAdam\n\noptimizer = FusedAdam(weights)\n"
NEW = "from colossalai.nn.optimizer import HybridAdam\n\noptimizer = HybridAdam(weights)\n"


def test_the_diff_applies_and_nothing_is_written_without_write(tmp_path, capfdbinary):
    lay_out(tmp_path, {"a.py": OLD})
    assert run(["codemod", WAY, str(tmp_path)]) == 0
    assert (tmp_path / "a.py").read_text() == OLD
    subprocess.run(["git", "apply"], input=capfdbinary.readouterr().out, cwd=tmp_path, check=True)
    assert (tmp_path / "a.py").read_text() == NEW


def test_a_syntax_error_fails_alone_and_modes_stay(tmp_path, capsys):
    lay_out(tmp_path, {"a.py": OLD, "b.py": OLD + "def (\n"})
    (tmp_path / "a.py").chmod(0o751)
    assert run(["codemod", WAY, str(tmp_path), "--write", "--format", "json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["files"] == [str(tmp_path / "a.py")]
    assert [(f["code"], f["line"]) for f in report["findings"]] == [("syntax-error", 4)]
    assert (tmp_path / "a.py").read_text() == NEW and (tmp_path / "a.py").stat().st_mode & 0o777 == 0o751


def test_ignored_excluded_and_linked_files_are_left_alone(tmp_path):
    names = [
        "outside/a.py",
        *(f"repo/{n}.py" for n in ("build/a", "old/a", "sub/x_gen", "sub/kept_gen", "env/a")),
    ]
    lay_out(tmp_path, dict.fromkeys(names, OLD) | {"repo/env/pyvenv.cfg": ""})
    lay_out(tmp_path, {"repo/.gitignore": "build/\n*_gen.py\n", "repo/sub/.gitignore": "!kept_gen.py\n"})
    (tmp_path / "repo/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "repo/file.py").symlink_to(tmp_path / "outside/a.py")
    result = codemod(tmp_path / "repo", "deepspeed", "colossalai", exclude=["old"])
    assert result.files == [str(tmp_path / "repo/sub/kept_gen.py")]


def test_a_file_stands_for_its_own_job(tmp_path):
    lay_out(tmp_path, {"a.py": OLD, "b.py": OLD})
    assert codemod(tmp_path / "a.py", "deepspeed", "colossalai").files == [str(tmp_path / "a.py")]


def test_an_interrupted_write_leaves_every_file_whole(tmp_path, monkeypatch):
    lay_out(tmp_path, {"a.py": OLD, "b.py": OLD})
    flushed = []

    def interrupt_the_second(descriptor):
        flushed.append(descriptor)
        if len(flushed) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt_the_second)
    with pytest.raises(KeyboardInterrupt):
        codemod(tmp_path, "deepspeed", "colossalai", write=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.py": OLD, "b.py": OLD}


def test_many_files_are_rewritten_in_parallel_to_the_same_text(tmp_path, monkeypatch):
    monkeypatch.setattr(applying, "PARALLEL_FROM", 0)
    lay_out(tmp_path, {f"{n}.py": OLD for n in range(4)})
    assert [file.after.decode() for file in codemod(tmp_path, "deepspeed", "colossalai").rewritten] == [
        NEW
    ] * 4


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ([WAY], "usage"),
        ([WAY, "nowhere"], "not-found"),
        (["deepspeed->colossalai-gpc", "."], "no-such-migration"),
    ],
)
def test_bad_usage(words, code, capsys):
    assert run(["codemod", *words, "--format", "json"]) == 2
    assert json.loads(capsys.readouterr().out)["findings"][0]["code"] == code


@pytest.mark.parametrize("command", ["exit 3", "true"])
def test_a_command_that_does_not_train_verifies_nothing(tmp_path, command):
    lay_out(tmp_path, {"a.py": OLD})
    result = codemod(tmp_path, "deepspeed", "colossalai", write=True, verify_command=command)
    assert (result.ok, result.verification["status"], (tmp_path / "a.py").read_text()) == (
        False,
        "failed",
        OLD,
    )


TRAINS = """
import torch
from deepspeed.ops.adam import FusedAdam

torch.manual_seed(0)
model = torch.nn.Linear(8, 8)
optimizer = FusedAdam(model.parameters(), 0.01, weight_decay=0.5, adam_w_mode=False)
for _ in range(5):
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.frameworks
def test_verify_command_records_the_users_own_process(tmp_path, framework_python):
    lay_out(tmp_path, TRAINS)
    result = codemod(
        tmp_path, "deepspeed", "colossalai", write=True, verify_command=f"'{framework_python}' train.py"
    )
    assert result.verification["status"] == "passed", result.findings
    assert "5 steps" in result.verification["summary"] and "HybridAdam" in (tmp_path / "train.py").read_text()
