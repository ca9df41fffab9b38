"""`checkpoint show`, `checkpoint convert` and `rescale --checkpoint`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cfgx as api
from tests.checkpoints.commands.saved_runs import contents, edit, resume_findings

JSON = ("--format", "json")


def test_show_gives_what_is_there_and_names_a_file_that_is_not(run):
    shown = run("checkpoint", "show", "saved", *JSON).json
    assert (shown["whole"], shown["step"], shown["samples"], shown["optimizer"]) == (True, 3, 24, "adam")
    assert shown["model"]["parameters"] == 2 * 64 * 16 + 7 * 16 * 16 + 3 * 16
    assert shown["state"].keys() == {"weight", "exp_avg", "exp_avg_sq"}
    assert "llama, layers 1, hidden 16, heads 2, vocabulary 64" in run("checkpoint", "show", "saved").out
    shard = next(Path("saved").rglob("*.distcp"))
    shard.unlink()
    result = run("checkpoint", "show", "saved", *JSON)
    assert (result.status, result.json["whole"]) == (1, False)
    assert result.json["findings"][0]["path"] == str(shard)
    assert "is incomplete" in run("checkpoint", "show", "saved").out
    assert run("checkpoint", "show", ".").status == 2


def test_each_job_goes_to_its_side(run):
    run("convert", "run.sh", "--to", "huggingface", "--engine", "fsdp2", "-o", "port", "--no-verify")

    def convert(output, *jobs):
        given = (word for job in jobs for word in ("--job", job))
        return run("checkpoint", "convert", "saved", "--to", "huggingface", "-o", output, *given, *JSON)

    assert "FSDP" not in convert("plain", "run.sh").json["format"]
    assert "FSDP" in convert("loader", "port").json["format"]
    assert "FSDP" in convert("both", "run.sh", "port").json["format"]
    assert convert("swapped", "port", "run.sh").codes == ["usage"]
    edit(Path("port/model/config.json"), '"num_hidden_layers": 1', '"num_hidden_layers": 2')
    assert convert("other", "port").codes == ["checkpoint-mismatch"]


@pytest.mark.frameworks
def test_under_srun_only_the_first_rank_reports_and_writes_the_job(run, framework_python):
    command = [sys.executable, "-m", "cfgx", "convert", "run.sh", "--to", "deepspeed", "-o", "port"]
    command += ["--checkpoint", "saved", "--no-verify", *JSON]
    step = os.environ | {"CFGX_FRAMEWORK_PYTHON": str(framework_python), "SLURM_STEP_NUM_TASKS": "2"}
    ranks = [
        subprocess.Popen(command, env=step | {"SLURM_PROCID": rank}, stdout=subprocess.PIPE) for rank in "01"
    ]
    first, second = (rank.communicate(timeout=300)[0] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0] and second == b""
    assert json.loads(first)["checkpoint"]["compared"]["weight"] == 12
    assert sorted(os.listdir("port"))[:3] == ["checkpoint", "ds_config.json", "launch.sh"]


def test_rescale_writes_only_when_told_and_keeps_the_padding_rows(run, tmp_path):
    before = contents(tmp_path)
    command = ("rescale", "run.sh", "--to-world-size", 1, "--checkpoint", "saved/iter_0000003", *JSON)
    planned = run(*command)
    assert planned.json["checkpoint"]["output"] == "saved-step3-ranks1" and contents(tmp_path) == before
    result = run(*command, "--write")
    assert result.json["checkpoint"]["written"] and result.codes == ["degree-changed", "resume-not-compared"]
    plan = api.show("run.sh").plan
    assert (plan.parallel.tensor, plan.model.vocab) == (1, 64)
    assert plan.checkpoint.load == plan.checkpoint.folder == "saved-step3-ranks1"
    assert resume_findings("run.sh") == []
    again = run("rescale", "run.sh", "--to-world-size", 4, "--checkpoint", plan.checkpoint.load, *JSON)
    assert again.json["checkpoint"]["output"] == "saved-step3-ranks4"


def test_rescale_leaves_a_save_folder_that_the_job_does_not_load(run):
    edit(Path("run.sh"), "--save saved", "--save mine")
    result = api.rescale("run.sh", 4, checkpoint="saved")
    assert result.after.plan.checkpoint.folder == "mine"
    assert "manual-restart" in [finding.code for finding in result.findings]


@pytest.mark.parametrize("target", ["megatron", "deepspeed", "colossalai", "huggingface"])
def test_a_rescaled_written_job_starts_from_the_new_folder(run, target):
    api.convert("run.sh", target, output="port", checkpoint="saved", verify=False)
    assert api.rescale("port", 4, checkpoint="port/checkpoint", write=True).written
    (start,) = (each.value for each in api.show("port").settings if each.name == "START_CHECKPOINT")
    assert Path(start) == Path("port/checkpoint-step3-ranks4") and api.show_checkpoint(start).step == 3
    assert resume_findings("port") == []


def test_rescale_refuses_a_step_that_the_written_job_has_passed(run):
    api.convert("run.sh", "deepspeed", output="port", checkpoint="saved", verify=False)
    os.makedirs("port/output/step-6")
    result = run("rescale", "port", "--to-world-size", 4, "--checkpoint", "port/checkpoint", *JSON)
    assert result.codes == ["checkpoint-mismatch"]
