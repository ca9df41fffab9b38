import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import cfgx as api
from cfgx.checks.many_files import PARALLEL_FROM

UNEVEN = '{"train_batch_size": 100, "train_micro_batch_size_per_gpu": 4}\n'
EVEN = UNEVEN.replace("100", "64")
LAUNCH = "deepspeed --num_nodes 1 --num_gpus 8 {} --deepspeed_config {}\n"
TRAIN = """\
import deepspeed
from settings.batch import CONFIG

engine, *_ = deepspeed.initialize(model=None, config={**CONFIG, "steps_per_print": 10})
"""
REPOSITORY = {
    "plain/run.sh": LAUNCH.format("train.py", "ds.json"),
    "plain/ds.json": EVEN,
    "broken/run.sh": LAUNCH.format("train.py", "ds.json"),
    "broken/ds.json": UNEVEN,
    "broken/requirements.txt": "deepspeed==0.14.4\n",
    "computed/run.sh": "STAGE=2\n" + LAUNCH.format("train.py", "configs/zero${STAGE}.json"),
    "sourcing/run.sh": "source ../common/cluster.env\n" + LAUNCH.format("train.py", "$CONFIG"),
    "common/cluster.env": "CONFIG=../configs/zero3.json\n",
    "configs/zero2.json": EVEN,
    "configs/zero3.json": EVEN,
    "configs/unused.json": EVEN,
    "importing/run.sh": "deepspeed --num_nodes 1 --num_gpus 8 train.py\n",
    "importing/train.py": TRAIN,
    "importing/settings/batch.py": "from .sizes import MICRO\n\nCONFIG = {'train_batch_size': 8 * MICRO}\n",
    "importing/settings/sizes.py": "MICRO = 4\n",
    "README.md": "Start run.sh.\n",
}


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def hook(cfgx, examples):
    (entry,) = yaml.safe_load((examples.parent / ".pre-commit-hooks.yaml").read_text())
    save(REPOSITORY)
    return lambda *names: cfgx(*entry["entry"].split()[1:], "--format", "json", *names)


@pytest.mark.parametrize(
    ("changed", "jobs"),
    [
        ("plain/run.sh", ["plain/run.sh"]),
        ("plain/ds.json", ["plain/run.sh"]),
        ("configs/zero2.json", ["computed/run.sh"]),
        ("configs/zero3.json", ["sourcing/run.sh"]),
        ("configs/unused.json", ["configs/unused.json"]),
        ("common/cluster.env", ["sourcing/run.sh"]),
        ("importing/train.py", ["importing/run.sh"]),
        ("importing/settings/sizes.py", ["importing/run.sh"]),
        ("README.md", []),
    ],
)
def test_the_hook_checks_only_the_jobs_that_use_a_changed_file(hook, changed, jobs):
    result = hook(changed)
    assert (result.json["jobs"], result.status) == (jobs, 0)


@pytest.mark.parametrize("changed", ["broken/ds.json", "broken/requirements.txt"])
def test_the_hook_fails_on_a_job_that_the_commit_touches(hook, changed):
    result = hook(changed)
    assert (result.json["jobs"], result.status) == (["broken/run.sh"], 1)


def test_all_files_changed_is_the_whole_check(hook, cfgx):
    assert hook(*REPOSITORY).json == cfgx("check", "--format", "json").json


def test_a_folder_limits_the_search(hook):
    assert hook("plain", "plain/ds.json", "broken/ds.json").json["jobs"] == ["plain/run.sh"]


def test_a_link_leads_to_the_changed_file(hook):
    Path("plain/ds.json").unlink()
    Path("plain/ds.json").symlink_to("../configs/unused.json")
    assert "plain/run.sh" in hook("configs/unused.json").json["jobs"]


def test_a_name_set_for_another_job_is_no_mistake(hook):
    save({"pyproject.toml": '[tool.cfgx]\nset = { STAGE = "2" }\n'})
    assert "unused-set" not in [each["code"] for each in hook("plain/run.sh").json["findings"]]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("removal", [("rm", "plain/ds.json"), ("mv", "plain/ds.json", "plain/other.txt")])
def test_a_deleted_file_brings_in_its_job(hook, removal, monkeypatch):
    git("init")
    git("add", ".")
    git("commit", "-m", "First")
    git(*removal)
    assert [each["path"] for each in hook().json["skipped"]] == ["plain/run.sh"]
    git("commit", "-m", "Second")
    assert hook().json["jobs"] == []
    monkeypatch.setenv("PRE_COMMIT_FROM_REF", "HEAD~")
    monkeypatch.setenv("PRE_COMMIT_TO_REF", "HEAD")
    assert hook().json["jobs"] == ["plain/run.sh"]


def test_several_processes_give_what_one_gives(cfgx):
    save(REPOSITORY | {f"more/{number}.json": EVEN for number in range(PARALLEL_FROM)})
    save({"more/misspelt.json": '{"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_step": 8}\n'})
    # The second script is a part of the first one's job, which no process knows as it starts on it.
    save({"a.sh": "source b.sh --quiet\n", "b.sh": LAUNCH.format("train.py", "plain/ds.json")})
    alone = api.check(diff=True)
    assert (alone.ok, alone.files) == (False, ["more/misspelt.json"])
    assert api.check(diff=True, processes=2).to_json() == alone.to_json()
    with pytest.raises(api.CfgxError, match="has no launch"):
        api.check(values={"launch": 9}, processes=2)
