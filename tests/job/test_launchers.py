"""The launchers' options and rank counts. scripts/launcher_differential recorded the real answers."""

import json
from collections import Counter
from pathlib import Path

import pytest

import cfgx
from scripts.launcher_differential.cases import judge

CONFIG = '{"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": %d}'
TRAINER = "train.py --output_dir o --per_device_train_batch_size 4 --learning_rate 1e-4 --max_steps 9"


def test_counts_and_refusals_agree_with_the_real_launchers():
    lines = Path(__file__).with_name("real_launchers.jsonl").read_text().splitlines()
    verdicts = Counter(judge(*json.loads(line)) for line in lines)
    assert not [verdict for verdict in verdicts if verdict.isupper()]
    assert verdicts["right"] > 4 * verdicts["unknown"]


def read(folder, command):
    (folder / "hosts").write_text("".join(f"n{number} slots=8\n" for number in range(4)))
    (folder / "one.yaml").write_text("distributed_type: 'NO'\nnum_processes: 8\n")
    (folder / "typo.yaml").write_text("distributed_type: DEEPSPED\nnum_processes: 8\n")
    (folder / "run.sh").write_text(f"{command} {TRAINER}\n")
    return cfgx.show(folder / "run.sh")


@pytest.mark.parametrize(
    ("command", "world", "severity"),
    [
        ("deepspeed --hostfile hosts --num_node 2 --num_gpu 4", 8, None),
        ("deepspeed --hostfile hosts --num_nodes 6", 32, "warning"),
        ("deepspeed --num_gpus 2 --include localhost:0,1", None, "error"),
        ("deepspeed --num_gpus 2 --elastic_training", None, None),
        ("torchrun --nproc_per_node 8 --from-the-future 2", None, "warning"),
        ("torchrun --num_gpus 8", None, "error"),
        ("colossalai run --num_nodes 2 --nproc_per_node 8", 8, "warning"),
        ("colossalai run --host a,b,c,d --num_nodes 2 --nproc_per_node 8", 32, "warning"),
        ("colossalai run -H a,b --nproc_per_node 8", 16, None),
        ("accelerate launch --config_file one.yaml", 1, "warning"),
        ("accelerate launch --multi_gpu --num_machines 2 --num_processes 9", 8, "warning"),
        ("accelerate launch --multi_gpu --use_deepspeed --num_processes 8", None, "error"),
    ],
)
def test_the_job_gets_the_count_and_the_finding(tmp_path, command, world, severity):
    job = read(tmp_path, command)
    assert job.plan.parallel.world == world
    assert [f.severity for f in job.findings if f.code == "launcher-refuses"] == (
        [severity] if severity else []
    )


def test_a_misspelt_distributed_type_is_an_error_and_chooses_no_engine(tmp_path):
    job = read(tmp_path, "accelerate launch --config_file typo.yaml")
    (finding,) = (each for each in job.findings if each.code == "accelerate-distributed-type")
    assert (finding.severity, finding.hint) == ("error", "Did you mean DEEPSPEED?")
    assert job.plan.sharding.stage is None


@pytest.mark.parametrize(
    "passes",
    ["args=args", "config=args.deepspeed_config", "config='ds.json'", "config=json.load(open('ds.json'))"],
)
@pytest.mark.parametrize(("before", "accumulation"), [("", 2), ("cd other\n", 8)])
def test_a_relative_config_is_the_one_in_the_working_folder(tmp_path, passes, before, accumulation):
    for folder, steps in ((".", 2), ("src", 16), ("other", 8)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "ds.json").write_text(CONFIG % steps)
    (tmp_path / "src/train.py").write_text(
        "import argparse, json\nimport deepspeed\n"
        "args = deepspeed.add_config_arguments(argparse.ArgumentParser()).parse_args()\n"
        f"deepspeed.initialize(model=model, {passes})\n"
    )
    script = "../src/train.py" if before else "src/train.py"
    (tmp_path / "run.sh").write_text(f"{before}deepspeed --num_gpus 8 {script} --deepspeed_config ds.json\n")
    assert cfgx.show(tmp_path / "run.sh").plan.batch.accumulation == accumulation


def test_a_script_is_started_where_its_train_script_is_found(tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "train.py").write_text("import my_trainer\n")
    (tmp_path / "ds.json").write_text(CONFIG % 2)
    (tmp_path / "scripts/ds.json").write_text(CONFIG % 16)
    (tmp_path / "scripts/run.sh").write_text("deepspeed --num_gpus 8 train.py --deepspeed_config ds.json\n")
    assert cfgx.show(tmp_path / "scripts/run.sh").plan.batch.accumulation == 2


def test_a_config_with_auto_values_after_deepspeed_is_the_trainers(tmp_path):
    (tmp_path / "ds.json").write_text(
        '{"train_micro_batch_size_per_gpu": "auto", "bf16": {"enabled": "auto"}}'
    )
    (tmp_path / "run.sh").write_text(
        "torchrun train.py --output_dir o --max_steps 9 --deepspeed ds.json --bf16"
    )
    job = cfgx.show(tmp_path / "run.sh")
    assert (job.dialect, job.plan.precision.dtype) == ("huggingface", "bf16")
