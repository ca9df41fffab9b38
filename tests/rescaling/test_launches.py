"""Whether the edited script really starts the new count, with everything else that it starts."""

import shutil
import subprocess
from pathlib import Path

import pytest

import cfgx
from cfgx.cli.running import run
from tests.rescaling.jobs import GPC, SHAPE, ZERO, megatron, new_lines, rescaled

STUBS = "".join(
    f'{name}() {{ echo "{name} $* W=$WORLD_SIZE"; }}\n' for name in ("srun", "torchrun", "deepspeed")
)
TRAINER = "run_clm.py --do_train --learning_rate 1e-5 --per_device_train_batch_size 4"
LARGE = SHAPE.replace("layers 8", "layers 32").replace("size 256", "size 4096")
needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def started(script):
    done = subprocess.run(["bash", "-c", STUBS + script], capture_output=True, text=True, check=True, env={})
    return done.stdout.splitlines()


@needs_bash
@pytest.mark.parametrize(
    ("head", "launcher", "to", "start", "end"),
    [
        (
            "#SBATCH --nodes=4",
            "srun -N4 -n 4 torchrun --nnodes 4 --nproc_per_node 8",
            16,
            "srun -N2 -n 2 torchrun --nnodes 2 --nproc_per_node 8 ",
            "W=",
        ),
        (
            "#SBATCH --nodes=4\nHOSTS=4",
            "srun --nodes=$HOSTS --gres=gpu:8 torchrun --nnodes 4 --nproc_per_node 8",
            4,
            "srun --nodes=1 --gres=gpu:4 torchrun --nnodes 1 --nproc_per_node 4 ",
            "W=",
        ),
        (
            "#SBATCH -N 4\n#SBATCH --ntasks-per-node 8\nexport WORLD_SIZE=32",
            "srun python",
            16,
            "srun ",
            "W=16",
        ),
        ("export CUDA_VISIBLE_DEVICES=0", "python", 4, "torchrun --nproc_per_node 4 pretrain_gpt.py", "W="),
        ("", "deepspeed --include a:0,1@b:0,1@c:0,1@d:0,1", 4, "deepspeed --include a:0,1@b:0,1 pre", "W="),
    ],
)
def test_every_count_of_the_launch_follows(head, launcher, to, start, end):
    (line,) = started(rescaled(megatron(launcher=launcher, head=head), to).texts["run.sh"])
    assert line.startswith(start)
    assert line.endswith(end)


@pytest.mark.parametrize(("to", "nodes"), [(8, 3), (32, 4)])
def test_an_allocation_with_spare_nodes_changes_only_when_outgrown(to, nodes):
    files = megatron(launcher="srun torchrun --nnodes 2 --nproc_per_node 8", head="#SBATCH --nodes=3")
    assert f"#SBATCH --nodes={nodes}\n" in rescaled(files, to).texts["run.sh"]


@pytest.mark.parametrize(("to", "code"), [(16, "manual-step"), (12, "idle-gpus")])
def test_what_the_new_shape_means_for_the_nodes_is_said(to, code):
    files = megatron("--micro-batch-size 1 --global-batch-size 96", "torchrun --nnodes 4 --nproc_per_node 8")
    assert (code, "warning") in {(found.code, found.severity) for found in rescaled(files, to).findings}


@needs_bash
def test_a_second_launch_keeps_its_batch_too():
    launch = f"torchrun --nproc_per_node $GPUS {TRAINER}"
    script = f"GPUS=8\n{launch} --output_dir a\n{launch} --output_dir b --gradient_accumulation_steps 8\n"
    first, second = started(rescaled({"run.sh": script}, 4).texts["run.sh"])
    assert "--gradient_accumulation_steps 2 " in first
    assert "--nproc_per_node 4 " in second
    assert "--gradient_accumulation_steps 16 " in second


def test_a_second_launch_that_cannot_keep_its_batch_is_an_error():
    launch = f"torchrun --nproc_per_node $GPUS {TRAINER}"
    script = f"GPUS=2\n{launch} --output_dir a --gradient_accumulation_steps 3\n{launch} --output_dir b\n"
    findings = rescaled({"run.sh": script}, 6).findings
    assert [(f.severity, f.position.line) for f in findings if f.code == "other-launch"] == [("error", 3)]


def test_a_flag_that_shares_an_edited_variable_is_reported():
    files = {
        "run.sh": "N=8\ndeepspeed --num_gpus $N train.py --deepspeed_config ds.json --seed $N\n",
        "ds.json": ZERO,
    }
    outcome = rescaled(files, 4)
    assert "N=4" in new_lines(files, outcome)
    assert ["--seed" in f.message for f in outcome.findings if f.code == "follows-ranks"] == [True]


@pytest.mark.parametrize(
    ("launcher", "options", "code"),
    [
        ("deepspeed --include a:0,1@b:0,1", ["8"], "manual-step"),
        (
            "deepspeed --num_gpus 4",
            ["2", "--gpu", "t4", "--host-memory", "8GB", "--parameters", "70B"],
            "-memory",
        ),
    ],
)
def test_half_an_edit_is_not_written(launcher, options, code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {
        "run.sh": f"{launcher} train.py --deepspeed_config ds.json\n",
        "ds.json": ZERO.replace("bf16", "fp16"),
    }
    for name, text in files.items():
        Path(name).write_text(text)
    assert run(["rescale", "run.sh", "--write", "--to-world-size", *options]) == 1
    assert any("error[" in line and f"{code}]" in line for line in capsys.readouterr().out.splitlines())
    assert {name: Path(name).read_text() for name in files} == files


def test_a_job_that_offloads_to_a_given_host_grows_by_nodes():
    story = Path(__file__).parents[2] / "examples/stories/4-host-memory/run.sh"
    machine = {"gpu": "a100-40g", "host_memory": "64GB", "parameters": "9.88B"}
    assert "on 4 GPUs, 2 on each node" in cfgx.estimate_memory(story, **machine).findings[0].hint
    result = cfgx.rescale(story, 4, values={"batch.micro": 4, "batch.accumulation": 1}, **machine)
    assert (result.ok, result.launch["nodes"]) == (True, 2)


@pytest.mark.parametrize("target", ["megatron", "deepspeed", "colossalai", "huggingface"])
def test_converting_to_another_size_also_makes_the_target_fit(target, tmp_path):
    flags = f"{LARGE} --micro-batch-size 2 --global-batch-size 64"
    (tmp_path / "run.sh").write_text(megatron(flags, "torchrun --nnodes 4 --nproc_per_node 8")["run.sh"])
    out = tmp_path / "out"
    result = cfgx.convert(
        tmp_path / "run.sh", target, output=out, to_world_size=8, gpu="a100-40g", verify=False
    )
    codes = {finding.code for finding in result.findings}
    assert (result.ok, "to-fit" in codes, "gpu-memory" in codes) == (True, True, False)
    assert (cfgx.estimate_memory(out, gpu="a100-40g").fits, result.target.plan.batch.global_) == (True, 64)


def test_experts_are_not_left_on_more_ranks_than_there_are():
    flags = "--micro-batch-size 1 --global-batch-size 64 --num-experts 64 --moe-expert-parallel-size $GPUS"
    files = megatron(
        f"{flags} --deepspeed --deepspeed_config ds.json --no-pipeline-parallel", "deepspeed", "GPUS=64"
    )
    files["ds.json"] = (
        '{"train_batch_size": 64, "train_micro_batch_size_per_gpu": 1, "bf16": {"enabled": true}}'
    )
    outcome = rescaled(files, 16, world_size=64)
    assert (new_lines(files, outcome), outcome.shape.ranks_per_node) == (["GPUS=16"], None)


def test_world_size_stays_true_where_a_degree_was_taken_from_it():
    flags = "--micro-batch-size 1 --global-batch-size 64 \\\n--pipeline-model-parallel-size $WORLD_SIZE"
    files = megatron(flags, "torchrun --nproc_per_node $N --nnodes $M", "N=8\nM=1\nWORLD_SIZE=$((N * M))")
    assert new_lines(files, rescaled(files, 16)) == ["M=2", "--pipeline-model-parallel-size 8"]


def test_a_gpc_job_that_reuses_its_shards_is_not_made_to_accumulate():
    zero = "zero = dict(model_config=dict(shard_strategy=TensorShardStrategy(), reuse_fp16_shard=True))\n"
    files = {"config.py": f"from colossalai.legacy.zero.shard_utils import TensorShardStrategy\n{GPC}{zero}"}
    assert new_lines(files, rescaled(files, 4, world_size=8)) == ["BATCH_SIZE = 16"]
