"""What rescaling edits, says and refuses."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import cfgx
from cfgx.cli.running import run
from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import parse_hardware
from tests.jobs import read
from tests.rescaling.jobs import BOOSTER, GPC, ZERO, megatron, new_lines, rescaled

EXAMPLES = Path(__file__).parents[2] / "examples"
BATCH = "--micro-batch-size 2 --global-batch-size 64"
SPLIT = f"{BATCH} --tensor-model-parallel-size 2 --pipeline-model-parallel-size 4"
COMPUTED = megatron(
    "--micro-batch-size $MICRO --global-batch-size $GLOBAL --lr-warmup-iters $((WORLD * 2)) --save n$WORLD",
    "torchrun --nnodes $NODES --nproc_per_node $GPUS",
    "NODES=2\nGPUS=8\nMICRO=2\nACC=4\nWORLD=$((NODES * GPUS))\nGLOBAL=$((MICRO * ACC * WORLD))",
)
SLURM = "#!/bin/bash\n#SBATCH -N 2\n#SBATCH --ntasks-per-node={}\n#SBATCH --gres=gpu:a100:8"
LAUNCHED = {"run.sh": "colossalai run --nproc_per_node 4 train.py\n", "train.py": BOOSTER}
STEPPING = BOOSTER.replace("    for _ in range(args.accumulate):\n    ", "").replace(" / args.accumulate", "")
TRAINER = "torchrun --nproc_per_node 8 run_clm.py --do_train --output_dir out --learning_rate 1e-5"
TRAINER += " \\\n  --per_device_train_batch_size 4\n"


@pytest.mark.parametrize(
    ("launcher", "head", "to", "lines"),
    [
        ("torchrun --nproc_per_node 8", "", 4, ["torchrun --nproc_per_node 4"]),
        ("torchrun --nproc-per-node=2", "", 8, ["torchrun --nproc-per-node=8"]),
        ("torchrun --nproc_per_node 8", "", 16, ["torchrun --nnodes 2 --nproc_per_node 8"]),
        ("torchrun --nnodes $N --nproc_per_node 8", "N=${N:-4}", 8, ["N=${N:-1}"]),
        ("torchrun --nnodes $((ALL / 8)) --nproc_per_node 8", "ALL=16", 32, ["ALL=32"]),
        (
            "torchrun --nproc_per_node 2",
            "export CUDA_VISIBLE_DEVICES=4,5",
            4,
            ["export CUDA_VISIBLE_DEVICES=0,1,4,5", "torchrun --nproc_per_node 4"],
        ),
        ("deepspeed --num_nodes 2 --num_gpus 8", "", 32, ["deepspeed --num_nodes 4 --num_gpus 8"]),
        ("deepspeed --include localhost:0,1,2,3", "", 2, ["deepspeed --include localhost:0,1"]),
        ("accelerate launch --num_processes 8", "", 4, ["accelerate launch --num_processes 4"]),
        (
            "accelerate launch --num_machines 2 --num_processes 16",
            "",
            32,
            ["accelerate launch --num_machines 4 --num_processes 32"],
        ),
        ("mpirun -np 16 -npernode 8 python", "", 32, ["mpirun -np 32 -npernode 8 python"]),
        ("srun python", SLURM.format(8), 32, ["#SBATCH -N 4"]),
        (
            "srun python",
            SLURM.format(8),
            4,
            ["#SBATCH -N 1", "#SBATCH --ntasks-per-node=4", "#SBATCH --gres=gpu:a100:4"],
        ),
        ("srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8", SLURM.format(1), 8, ["#SBATCH -N 1"]),
    ],
)
def test_the_launcher_starts_the_new_count(launcher, head, to, lines):
    files = megatron(launcher=launcher, head=head)
    outcome = rescaled(files, to)
    assert new_lines(files, outcome) == lines
    assert read(outcome.texts).plan.parallel.world == to


@pytest.mark.parametrize(
    ("files", "world", "to", "lines", "codes"),
    [
        (
            megatron(),
            None,
            64,
            ["torchrun --nnodes 8 --nproc_per_node 8", BATCH.replace("2", "1")],
            {"manual-step"},
        ),
        (
            megatron("--micro-batch-size 2"),
            None,
            4,
            ["torchrun --nproc_per_node 4", "--global-batch-size 16"],
            set(),
        ),
        (
            megatron(f"{SPLIT} --use-distributed-optimizer"),
            None,
            4,
            ["torchrun --nproc_per_node 4", f"{SPLIT[:-1]}2 --use-distributed-optimizer"],
            {"degree-changed", "checkpoint-layout"},
        ),
        (megatron(launcher="torchrun --nnodes $N --nproc_per_node 8"), None, 32, [], {"launch-with"}),
        (
            {"ds.json": ZERO},
            8,
            16,
            ['"train_micro_batch_size_per_gpu": 2,'],
            {"launch-with", "checkpoint-layout", "loader-unseen"},
        ),
        (
            {"ds.json": ZERO},
            8,
            4,
            ['"zero_optimization": {"stage": 1},', '"gradient_accumulation_steps": 2'],
            {"launch-with", "checkpoint-layout", "steps-unseen"},
        ),
        (
            {"ds.json": '{"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4}'},
            None,
            4,
            [],
            {"launch-with"},
        ),
        ({"config.py": GPC}, 8, 16, ["BATCH_SIZE = 4"], {"launch-with"}),
        ({"config.py": GPC}, 8, 2, ["gradient_accumulation = 4"], {"launch-with", "steps-unseen"}),
        (
            {"config.py": f"{GPC}NUM_MICRO_BATCHES = 4\nparallel = dict(pipeline=2)\n"},
            8,
            4,
            ["BATCH_SIZE = 16", "NUM_MICRO_BATCHES = 8"],
            {"launch-with"},
        ),
        (
            LAUNCHED,
            None,
            2,
            [
                "colossalai run --nproc_per_node 2 train.py --accumulate 8",
                "optimizer = HybridAdam(model.parameters(), lr=2e-4 * DistCoordinator().world_size)",
            ],
            {"follows-ranks"},
        ),
        (
            {"train.py": STEPPING.replace(" * DistCoordinator().world_size", "")},
            4,
            2,
            ['parser.add_argument("--batch", type=int, default=16)'],
            {"launch-with", "micro-batch-grows"},
        ),
    ],
)
def test_the_batch_stays(files, world, to, lines, codes):
    outcome = rescaled(files, to, world_size=world)
    before, after = read(files, world_size=world).plan, read(files | outcome.texts, world_size=to).plan
    codes = codes | ({"batch-recut"} if before.batch.micro != after.batch.micro else set())
    assert (new_lines(files, outcome), {finding.code for finding in outcome.findings}) == (lines, codes)
    assert (after.batch.global_, after.optimizer, after.schedule, after.run) == (
        before.batch.global_,
        before.optimizer,
        before.schedule,
        before.run,
    )


def test_a_trainer_is_rescaled_from_the_origins_alone():
    files = {"run.sh": TRAINER}
    assert new_lines(files, rescaled(files, 16))[1] == "--per_device_train_batch_size 2"
    assert "--gradient_accumulation_steps 2" in rescaled(files, 4).texts["run.sh"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_what_the_script_computes_from_the_ranks_is_put_back():
    outcome = rescaled(COMPUTED, 32)
    assert new_lines(COMPUTED, outcome)[:2] == ["NODES=4", "ACC=2"]
    assert "checkpoint-moves" in {finding.code for finding in outcome.findings}
    script = f'torchrun() {{ echo "$@"; }}\n{outcome.texts["run.sh"]}'
    line = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout
    assert line.startswith("--nnodes 4 --nproc_per_node 8")
    assert "--micro-batch-size 2 --global-batch-size 128 --lr-warmup-iters 32 " in line


def test_a_value_from_outside_is_named_and_not_written_in():
    files = megatron(launcher="torchrun --nnodes $1 --nproc_per_node 8")
    outcome = rescaled(files, 32, given={"1": "2"})
    assert (outcome.texts, outcome.given) == ({}, {"1": "4"})


def test_an_unknown_rate_that_follows_the_ranks_is_reported():
    script = BOOSTER.replace("lr=1e-4", "lr=load_rate()")
    outcome = rescaled({"train.py": script}, 2, world_size=4)
    assert [f.severity for f in outcome.findings if f.code == "follows-ranks"] == ["warning"]


def test_every_batch_of_a_ramp_has_to_divide():
    files = megatron('--micro-batch-size 2 --step-batch-size-schedule "0:16 1M:64"')
    assert rescaled(files, 16).after.plan.batch.micro == 1
    assert rescaled(files, 32).after.plan.parallel.data == 16


@pytest.mark.parametrize(
    ("files", "machine", "expected"),
    [
        ({"ds.json": ZERO}, {"gpu": "a100-80g", "parameters": "1B"}, {"sharding.stage": 1, "batch.micro": 4}),
        ({"ds.json": ZERO}, {"gpu": "a100-40g", "parameters": "13B"}, {"sharding.stage": 3}),
        ({"ds.json": ZERO}, {"gpu": "24GB", "parameters": "13B"}, {"offload.optimizer": "cpu"}),
        (megatron(f"{BATCH} --num-layers 32 --hidden-size 4096"), {"gpu": "a100-80g"}, {"sharding.stage": 1}),
    ],
)
def test_given_hardware_the_job_fits(files, machine, expected):
    outcome = rescaled(files, 8, machine, world_size=16 if "ds.json" in files else None)
    after = read(files | outcome.texts, world_size=8)
    assert {key: after.plan.get(key) for key in expected} == expected
    assert estimate(after, parse_hardware(**machine)).fits(parse_hardware(**machine))
    assert after.plan.batch.global_ == 64


def test_a_remedy_without_an_edit_is_a_manual_step():
    shape = {"layers": 48, "hidden": 2048, "heads": 16, "sequence": 32768, "vocab": 32000}
    given = {f"model.{name}": str(size) for name, size in shape.items()}
    outcome = rescaled({"ds.json": ZERO}, 8, {"gpu": "a100-80g"}, world_size=8, given=given)
    assert outcome.after.plan.batch.micro < 4
    assert ["recomputing" in f.message for f in outcome.findings if f.code == "manual-step"] == [True]


def test_a_trainer_is_given_recompute_to_fit():
    shape = {"layers": 24, "hidden": 2048, "heads": 16, "sequence": 32768, "vocab": 32000}
    given = {f"model.{name}": str(size) for name, size in shape.items()}
    outcome = rescaled({"run.sh": TRAINER}, 8, {"gpu": "a100-80g"}, given=given)
    assert "--gradient_checkpointing " in outcome.texts["run.sh"]


def test_the_command_prints_a_patch_and_writes_only_when_told(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    original = megatron()["run.sh"].replace("\n", "\r\n").encode()
    Path("run.sh").write_bytes(original)
    assert run(["rescale", "run.sh", "--to-world-size", "4", "--format", "json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["files"], result["before"]["parallel"]["world"], result["after"]["parallel"]["world"]) == (
        ["run.sh"],
        8,
        4,
    )
    assert "+torchrun --nproc_per_node 4" in result["diff"]
    assert run(["rescale", "run.sh", "--to-world-size", "7", "--write", "--format", "json"]) == 1
    assert json.loads(capsys.readouterr().out)["nearest"] == [2, 4, 8, 16]
    assert run(["rescale", "run.sh", "--to-world-size", "0"]) == 2
    assert Path("run.sh").read_bytes() == original
    assert run(["rescale", "run.sh", "--to-world-size", "4", "--write"]) == 0
    assert (os.listdir(), Path("run.sh").read_bytes()) == (["run.sh"], original.replace(b"node 8", b"node 4"))


def test_a_batch_that_depends_on_an_unknown_count_asks_for_it():
    with pytest.raises(cfgx.CfgxError) as caught:
        rescaled({"ds.json": ZERO}, 4)
    assert caught.value.needs == ["--world-size"]


@pytest.mark.parametrize("target", ["megatron", "deepspeed", "colossalai", "colossalai-gpc"])
@pytest.mark.parametrize(
    ("source", "world"), [("deepspeed/run.sh", None), ("colossalai-gpc/gpt2_medium.py", 8)]
)
def test_converting_and_rescaling_commute(source, world, target, tmp_path):
    options = {"world_size": world, "verify": False}
    both = cfgx.convert(EXAMPLES / source, target, output=tmp_path / "out", to_world_size=4, **options)
    assert (both.source.plan.parallel.world, both.target.plan.parallel.world) == (8, 4)
    assert both.target.plan.batch.global_ == both.source.plan.batch.global_
    assert any(
        row.fate == "equivalent" and "parallel.world goes from 8 to 4" in row.note for row in both.ledger
    )
    shutil.rmtree(tmp_path / "out")  # the same folder, since a job saves inside its own
    cfgx.convert(EXAMPLES / source, target, output=tmp_path / "out", **options)
    assert cfgx.rescale(tmp_path / "out", 4, write=True).ok
    assert cfgx.show(tmp_path / "out").plan == both.target.plan


def test_converting_to_a_size_that_does_not_divide_writes_nothing(tmp_path):
    result = cfgx.convert(
        EXAMPLES / "deepspeed/run.sh", "colossalai", output=tmp_path, to_world_size=7, verify=False
    )
    assert (result.ok, result.findings[-1].code, os.listdir(tmp_path)) == (False, "no-layout", [])


def test_diff_takes_a_world_size_for_each_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.json").write_text(ZERO)
    Path("b.json").write_text(rescaled({"b.json": ZERO}, 4, world_size=8).texts["b.json"])
    assert run(["diff", "a.json", "b.json", "--world-size", "8", "--world-size", "4"]) == 0
    assert run(["diff", "a.json", "b.json", "--world-size", "8"]) == 1


def test_paddle_keeps_its_degrees_in_step():
    flags = "--model_type ernie --micro_batch_size 4 --global_batch_size 32 --max_lr 1e-4 --dp_degree 4"
    files = {"run.sh": f'python -m paddle.distributed.launch --gpus "0,1,2,3" run_pretrain.py {flags}\n'}
    assert rescaled(files, 2).texts["run.sh"] == files["run.sh"].replace(",2,3", "").replace(
        "degree 4", "degree 2"
    )


def test_fitting_alone_needs_no_batch():
    result = cfgx.rescale(
        EXAMPLES / "stories/4-host-memory", 2, gpu="h200", host_memory="64GB", parameters="9.88B"
    )
    assert (result.before.plan.offload.optimizer, result.after.plan.offload.optimizer) == ("cpu", "none")
    assert not any(finding.code.endswith("-memory") for finding in result.findings)


def test_a_job_that_fits_as_it_is_says_so():
    result = cfgx.rescale(EXAMPLES / "megatron", 16, gpu="a100-80g")
    (said,) = (finding.message for finding in result.findings if finding.code == "to-fit")
    assert said.startswith("it fits without further changes: GPU ")


def test_keeping_a_rate_does_not_undo_the_rank_count():
    head = 'GPUS=8\nRATE=$(echo "0.0001 * $GPUS" | bc -l)'
    files = megatron(f"{BATCH} --lr $RATE", "torchrun --nproc_per_node $GPUS", head)
    assert new_lines(files, rescaled(files, 4)) == ["GPUS=4", 'RATE=$(echo "0.0001 * 8" | bc -l)']


def test_a_yaml_of_trainer_arguments_gains_accumulation():
    files = {
        "a.yaml": "output_dir: o\ndo_train: true\nper_device_train_batch_size: 4\nlearning_rate: 1.0e-4\n"
    }
    assert new_lines(files, rescaled(files, 4, world_size=8)) == ["gradient_accumulation_steps: 2"]


@pytest.mark.parametrize(("size", "line"), [("SIZE", "SIZE = 2"), ("args.batch_size", "--batch_size 2")])
def test_a_deepspeed_scripts_own_loader_follows_the_micro_batch(size, line):
    script = f"""\
import argparse, deepspeed, torch
SIZE = 4
parser = argparse.ArgumentParser()
parser.add_argument("--batch_size", type=int)
args = deepspeed.add_config_arguments(parser).parse_args()
loader = torch.utils.data.DataLoader(data, batch_size={size})
engine, *_ = deepspeed.initialize(args=args, model=build())
"""
    launch = "deepspeed --num_gpus 4 train.py --deepspeed_config ds.json \\\n  --batch_size 4\n"
    files = {"run.sh": launch, "train.py": script, "ds.json": ZERO}
    outcome = rescaled(files, 8)
    assert {line, '"train_micro_batch_size_per_gpu": 2,'} <= set(new_lines(files, outcome))
    assert "loader-unseen" not in {finding.code for finding in outcome.findings}


@pytest.mark.parametrize(("name", "works"), [("DP_SIZE", True), ("REPLICAS", False)])
def test_a_script_that_checks_its_rank_count_is_not_left_to_raise(name, works):
    guard = f"{name} = 4\nif {name} != DistCoordinator().world_size:\n    raise ValueError\nplugin ="
    outcome = rescaled({"train.py": BOOSTER.replace("plugin =", guard)}, 2, world_size=4)
    assert (outcome.after is not None, f"{name} = 2" in outcome.texts.get("train.py", "")) == (works, works)


@pytest.mark.parametrize("stage", [2, 3])
def test_the_advice_to_resume_names_the_defects_of_a_universal_load_at_stage_3(tmp_path, stage):
    (tmp_path / "ds.json").write_text(
        f'{{"train_batch_size": 64, "zero_optimization": {{"stage": {stage}}}}}'
    )
    findings = cfgx.rescale(tmp_path / "ds.json", 4, world_size=8).findings
    (hint,) = [each.hint for each in findings if each.code == "checkpoint-layout"]
    assert "ds_to_universal" in hint
    assert ("weight decay" in hint and "step count" in hint) == (stage == 3)


@pytest.mark.parametrize("target", ["megatron", "deepspeed", "colossalai", "huggingface"])
def test_a_written_launch_follows_the_new_count_and_keeps_its_edits(target, tmp_path, monkeypatch):
    cfgx.convert(EXAMPLES / "megatron", target, output=tmp_path, verify=False)
    launch, own = tmp_path / "launch.sh", "touch started\n"
    launch.write_text(launch.read_text().replace("HEAD_NODE=", f"{own}HEAD_NODE=", 1))
    monkeypatch.chdir(tmp_path)
    assert cfgx.rescale("launch.sh", 16, write=True).ok
    text, reading = launch.read_text(), cfgx.show(tmp_path)
    assert own in text and "#SBATCH --nodes=2\n" in text and "srun --nodes=2 --ntasks=2 " in text
    assert '"${SLURM_JOB_NUM_NODES-}" 2\n' in text
    assert (reading.plan.parallel.world, reading.plan.batch.global_) == (16, 1024)
    assert [each.code for each in reading.findings if each.severity != "info"] == []
