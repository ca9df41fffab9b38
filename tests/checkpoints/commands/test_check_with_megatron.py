"""`check` on a Megatron job. scripts/resume_check.py holds the same verdicts to real Megatron."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

import cfgx
from cfgx.base.files import Files
from cfgx.checkpoints.state import Layout
from cfgx.checks.resuming import check_resume, resume
from cfgx.translator.read import read_job
from scripts.resume_check import CASES
from tests.checkpoints.commands.saved_runs import RUN, edit, megatron_run, resume_findings, save_for

REFUSED, LOSES = [("resume-refused", "error")], [("resume-loses", "warning")]


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Its checkpoint opens as one that Megatron has saved itself, with nameless buckets."""
    megatron_run(tmp_path)
    opened = resume.open_checkpoint

    def as_saved(*arguments):
        state = opened(*arguments)
        state.native["args"] = {"seed": 7, "split": "90,10,0"}
        state.native["scheduler"] |= {"start_wd": 0.01, "end_wd": 0.01}
        state.settings |= {"batch.global": 8, "run.steps": 8, "precision.dtype": "fp32"}
        return replace(state, format="megatron torch_dist dp_reshardable", layout=Layout(1, 2, 1, 1, 1))

    monkeypatch.setattr(resume, "open_checkpoint", as_saved)
    return tmp_path / "run.sh"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.new or f"without {case.old}")
def test_the_verdict_is_megatrons(job, case):
    edit(job, case.old, case.new)
    job.with_name("requirements.txt").write_text("megatron-core==0.21.0\n")
    found = resume_findings(job)
    assert {code for code, _ in found} == {f"resume-{each}" for each in case.codes.split()}
    assert (REFUSED[0] in found) == ("refused" in case.codes)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("--load saved", "--load elsewhere"),
        ("--load saved", '--load "$UNKNOWN"'),
        ("--load saved", "--load ."),
        ("--num-layers 1", "--num-layers 2 --use-checkpoint-args"),
        ("90,10,0", "9,1"),
    ],
)
def test_nothing_is_said_of_a_checkpoint_that_is_not_here_or_that_fits(job, old, new):
    edit(job, old, new)
    assert resume_findings(job) == []


def test_a_program_of_ones_own_gets_a_warning(job):
    edit(job, "pretrain_gpt.py", "pretrain_mine.py", "--lr 3e-3", "--lr 1e-3")
    assert resume_findings(job) == [("resume-refused", "warning")]


@pytest.mark.parametrize(("dialect", "expected"), [(None, ["warning"]), ("megatron@0.14.0", [])])
def test_a_new_rate_with_the_override_is_no_error_on_a_release_that_may_take_it(job, dialect, expected):
    edit(job, "--lr 3e-3", "--lr 1e-3 --override-opt_param-scheduler")
    assert [
        each.severity for each in cfgx.check(job, dialect=dialect, select=["resume-*"]).findings
    ] == expected


def test_a_cut_file_is_an_error_and_a_locked_one_is_not(job, monkeypatch):
    shard = next(job.parent.rglob("*.distcp"))
    os.truncate(shard, 10)
    assert resume_findings(job) == REFUSED
    assert cfgx.check(job, ignore=["resume-*"]).ok
    opening = Path.open

    def locked(path, *arguments, **keywords):
        if path.name == ".metadata":
            raise PermissionError(13, "Permission denied", str(path))
        return opening(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", locked)
    assert resume_findings(job) == [("resume-not-compared", "info")]


def test_another_frameworks_checkpoint_is_silently_passed_over(job):
    save_for(job, job.parent / "other", "huggingface")
    edit(job, "--load saved", "--load other")
    assert resume_findings(job) == LOSES


def test_the_config_that_megatron_saves_in_a_checkpoint_is_no_job(job):
    flags = (
        "num_layers: 1\nhidden_size: 16\nmicro_batch_size: 2\ntensor_model_parallel_size: 2\nseq_length: 8\n"
    )
    for folder in ("saved/iter_0000003", "saved"):
        (job.parent / folder / "run_config.yaml").write_text(
            flags + "num_attention_heads: 2\ntrain_iters: 8\n"
        )
    assert sorted(cfgx.check(job.parent).jobs) == [str(job), str(job.parent / "saved/run_config.yaml")]


def test_a_job_that_came_as_text_opens_nothing_on_the_disk(job):
    text = RUN.replace("--load saved", f"--load {job.parent}/saved --lr 1")
    assert check_resume(read_job("run.sh", Files({"run.sh": text})))
    assert not check_resume(read_job("run.sh", Files({"run.sh": text}, disk=False)))
