"""A job is read from the files that its launch would open, as they are by then."""

import json

import pytest

import cfgx


def config(micro):
    return json.dumps({"train_micro_batch_size_per_gpu": micro, "zero_optimization": {"stage": 2}})


def program(code):
    return f"""import deepspeed, functools, json, operator, sys
config = json.load(open("ds.json"))
{code}
deepspeed.initialize(model=model, config=config)
"""


MICRO = 'config["train_micro_batch_size_per_gpu"]'
LAUNCH = "torchrun --nproc_per_node 2 train.py --deepspeed_config ds.json"
PROJECT = {
    "ds.json": config(4),
    "big.json": config(16),
    "train.py": "",
    "env.sh": "CONFIG=big.json",
    "scripts/env.sh": "CONFIG=ds.json",
    "scripts/big.json": config(3),
    "exp/ds.json": config(2),
    "exp/train.py": "",
    "tools/write.py": "import shutil\nshutil.copy('big.json', 'ds.json')",
    "tools/fill.py": "open(name, 'w').write(text)",
}


@pytest.fixture
def show(tmp_path, monkeypatch):
    def show(files, entry, folder="."):
        for name, text in (PROJECT | files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.chdir(tmp_path / folder)
        return cfgx.show(entry)

    return show


@pytest.mark.parametrize(("folder", "entry"), [(".", "scripts/run.sh"), ("scripts", "run.sh")])
@pytest.mark.parametrize(
    ("script", "micro"),
    [
        ("source env.sh; {} --deepspeed_config $CONFIG", 16),
        (". ./env.sh; {} --deepspeed_config $CONFIG", 16),
        ('source "$(dirname "$0")/env.sh"; {} --deepspeed_config $CONFIG', 4),
        ('cd "$(dirname "$0")/.."; {} --deepspeed_config big.json', 16),
        ("sed s/16/32/ big.json > new.json; {} --deepspeed_config new.json", 32),
        ("{} --deepspeed_config ./big.json", 16),
    ],
)
def test_a_relative_path_starts_where_the_train_script_does(show, folder, entry, script, micro):
    files = {"scripts/run.sh": script.format("torchrun --nproc_per_node 2 train.py")}
    assert show(files, entry, folder).plan.batch.micro == micro


@pytest.mark.parametrize(
    ("before", "micro"),
    [
        ("cd $PBS_O_WORKDIR/exp;", 2),
        ("#SBATCH --chdir=exp\n", 2),
        ("srun -D exp", 2),
        ("env -C exp", 2),
        ("env -C exp true;", 4),
        ("docker run -v $PWD/exp:/w -w /w image", 2),
        ("docker run -v $PWD:/w -w /w image", 4),
        ("docker run -v $PWD/big.json:/w/ds.json -w /w image", 16),
        ("rm -rf exp; mv scripts exp; cd exp;", None),
        ("python -m tools.write;", None),
        ("python tools/fill.py --out .;", None),
        ("python tools/fill.py --out exp;", 4),
    ],
)
def test_the_config_that_the_launch_opens(show, before, micro):
    assert show({"run.sh": f"{before} {LAUNCH}"}, "run.sh").plan.batch.micro == micro


@pytest.mark.parametrize(
    ("before", "code", "micro"),
    [
        ("sed -i s/111/6/ train.py", f"{MICRO} = 111", 6),
        ("sed -i s/5/6/ sizes.py", f"from sizes import N\n{MICRO} = N", 6),
        ("cp exp/sizes.py sizes.py", f"from sizes import N\n{MICRO} = N", 7),
        ('sed -i "s/5/$(nproc)/" sizes.py', f"from sizes import N\n{MICRO} = N", None),
        ("", f"sys.path.insert(0, 'exp')\nfrom sizes import N\n{MICRO} = N", 7),
        ("", f"sys.path.append('exp')\nfrom sizes import N\n{MICRO} = N", 5),
        ("", f"{MICRO.replace('config', 'functools.reduce(operator.getitem, [0], [config])')} = 6", 6),
    ],
)
def test_the_code_that_the_launch_runs(show, before, code, micro):
    files = {"train.py": program(code), "sizes.py": "N = 5", "exp/sizes.py": "N = 7"}
    assert show(files | {"run.sh": f"{before}\n{LAUNCH}"}, "run.sh").plan.batch.micro == micro


@pytest.mark.parametrize(("edit", "micro"), [("sed -i s/8/6/", 6), ("perl -pi -e s/8/6/", None)])
def test_an_edited_gpc_config(show, edit, micro):
    files = {
        "config.py": "BATCH_SIZE = 8\nparallel = dict(pipeline=1)",
        "run.sh": f"{edit} config.py\ncolossalai run --nproc_per_node 2 old.py --config config.py",
    }
    assert show(files, "run.sh").plan.batch.micro == micro


@pytest.mark.parametrize(
    ("section", "micro"), [("file_mounts: {ds.json: ./big.json}", 16), ("setup: sed -i s/4/6/ ds.json", None)]
)
def test_a_skypilot_task_that_replaces_its_config(show, section, micro):
    task = f"resources:\n  accelerators: A100:2\n{section}\nrun: |\n  {LAUNCH}"
    assert show({"task.yaml": task}, "task.yaml").plan.batch.micro == micro


def test_a_file_of_arguments_that_became_unknown_still_shows_the_job(show):
    files = {
        "args.json": '{"per_device_train_batch_size": 4, "output_dir": "out", "num_train_epochs": 1}',
        "run.sh": "perl -pi -e s/4/6/ args.json\ntorchrun --nproc_per_node 2 other.py args.json",
    }
    job = show(files, "run.sh")
    assert (job.dialect, job.plan.batch.micro) == ("huggingface", None)
