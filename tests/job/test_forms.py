"""Manifests, logs and streams, other frameworks' jobs, and what `check` says of files that it skips."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cfgx
from cfgx.cli.running import run

TRAINER = "train.py --output_dir o --max_steps 100 --per_device_train_batch_size 4"
PYTORCH_JOB = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {DECAY: "0.1"}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
%s
              envFrom: [{configMapRef: {name: settings}}]
              env:
                - {name: STEPS, value: "2"}
                - name: SEED
                  valueFrom: {secretKeyRef: {name: s, key: k}}
              resources: {limits: {nvidia.com/gpu: 8}}
    Worker:
      replicas: 3
      template: *pod
"""
REST = "--gradient_accumulation_steps $(STEPS) --weight_decay $(DECAY) --seed"
COMMANDS = [
    f"command: [bash, -c]\nargs:\n  - |\n    set -e\n\n    torchrun {TRAINER} \\\n"
    f"      --learning_rate 1e-4 \\\n      {REST} ${{SEED:-1}}",
    f"command:\n  - sh\n  - -ec\n  - >-\n    torchrun --nnodes $WORLD_SIZE {TRAINER}\n"
    f"    --learning_rate 1e-4\n    {REST} $SEED",
    f'command: [bash, -c, "torchrun {TRAINER}\n  --learning_rate 1e-4\n  {REST} $SEED"]',
    "command: [torchrun, train.py, --output_dir, o, --max_steps, '100', --per_device_train_batch_size=4]\n"
    "args:\n  - --learning_rate=1e-4\n  - --gradient_accumulation_steps\n  - $(STEPS)\n"
    "  - --weight_decay=$(DECAY)\n  - --seed=$(SEED)",
]
SKY = f"""\
resources:
  accelerators: A100:4
num_nodes: 2
run: |
  NODES=$(echo "$SKYPILOT_NODE_IPS" | wc -l)
  torchrun --nnodes $NODES --nproc_per_node $SKYPILOT_NUM_GPUS_PER_NODE {TRAINER} --learning_rate $LR
envs:
  LR: 2e-5
"""
FOREIGN = [
    ("GPT-NeoX", "a.yml", '{\n"pipe-parallel-size": 1,\n"model-parallel-size": 1,\n"train-iters": 5\n}'),
    ("GPT-NeoX", "a.sh", "python ./deepy.py train.py -d configs 125M.yml"),
    ("NeMo", "a.yaml", "exp_manager:\n  name: a\nmodel:\n  train_iters: 1\n  tensor_model_parallel_size: 1"),
    ("NeMo", "a.sh", "torchrun megatron_gpt_pretraining.py trainer.devices=8 exp_manager.name=a"),
    ("NeMo", "a.py", "from nemo import lightning as nl\nnl.Trainer(devices=8)"),
    ("torchtitan", "a.toml", '[job]\ndump_folder = "o"\n[training]\nsteps = 10'),
    ("torchtitan", "a.sh", "torchrun --nproc_per_node 8 -m torchtitan.train --module llama3"),
    ("Lightning", "a.yaml", "trainer:\n  devices: 8\n  accumulate_grad_batches: 4"),
    ("Lightning", "a.py", "import deepspeed\nimport lightning as L\nL.Trainer(strategy='deepspeed')"),
    ("Lightning", "a.sh", "litgpt pretrain --config a.yaml"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, text):
    Path(name).write_text(text + "\n")
    return name


def line_of(job, key):
    position = job.origins[key].position
    return Path(position.path).read_text().split("\n")[position.line - 1]


def manifest(command):
    return saved("job.yaml", PYTORCH_JOB % "\n".join(" " * 14 + line for line in command.split("\n")))


def real_log(name):
    """Printed by Megatron's `validate_args`, or by `str` of a real TrainingArguments."""
    return gzip.decompress(Path(__file__).with_name("logs").joinpath(f"{name}.log.gz").read_bytes()).decode()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_pytorch_job_is_read_with_its_replicas_and_variables(command):
    job = cfgx.show(manifest(command))
    plan = job.plan
    assert (plan.parallel.world, plan.batch.global_, plan.optimizer.weight_decay) == (32, 256, 0.1)
    assert plan.run.seed is None
    assert "--learning_rate" in line_of(job, "optimizer.lr")


def test_plain_python_in_several_pods_is_not_one_rank():
    name = manifest(f"command: [sh, -c, python {TRAINER} --learning_rate 1e-4]")
    saved(name, Path(name).read_text().replace("gpu: 8", "gpu: 1"))
    assert cfgx.show(name).plan.parallel.world is None


def test_a_manifest_without_a_command_says_what_to_do():
    with pytest.raises(cfgx.CfgxError) as raised:
        cfgx.show(manifest("image: example/train"))
    assert "Take the training command out" in raised.value.finding.hint


def test_a_skypilot_task_is_read_and_never_edited():
    job = cfgx.show(saved("sky.yaml", SKY))
    assert (job.plan.parallel.world, job.plan.optimizer.lr) == (8, 2e-5)
    with pytest.raises(cfgx.CfgxError, match="does not edit"):
        cfgx.rescale("sky.yaml", 16, write=True)
    assert Path("sky.yaml").read_text() == SKY + "\n"


PREFIXES = ["", "[default0]:", " 0: ", "node1: [2026-01-01 10:00:00] ", "\x1b[36m(task, pid=12)\x1b[0m "]


def prefixed(name, prefix):
    return saved("run.log", "\n".join(prefix + line for line in real_log(name).split("\n")))


@pytest.mark.parametrize("prefix", PREFIXES)
def test_megatrons_logged_arguments(prefix):
    job = cfgx.show(prefixed("megatron", prefix))
    plan = job.plan
    assert (plan.parallel.world, plan.parallel.tensor, plan.parallel.chunks) == (8, 2, 2)
    assert (plan.batch.global_, plan.batch.accumulation, plan.run.steps) == (64, 16, 1000)
    assert (plan.precision.dtype, plan.optimizer.beta2, plan.sharding.stage) == ("bf16", 0.95, 1)
    assert " lr ...." in line_of(job, "optimizer.lr")


@pytest.mark.parametrize("name", ["trainer4", "trainer5"])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_trainers_logged_arguments(name, prefix):
    job = cfgx.show(prefixed(name, prefix), world_size=2)
    assert (job.plan.batch.global_, job.plan.schedule.decay, job.plan.optimizer.lr) == (32, "cosine", 1e-4)
    assert "learning_rate=" in line_of(job, "optimizer.lr")
    assert not [finding for finding in job.findings if finding.severity != "info"]


@pytest.mark.parametrize("name", ["megatron", "trainer4"])
def test_what_a_cut_log_leaves_out_is_unknown(name):
    text = real_log(name)
    job = cfgx.show(saved("run.log", text[: text.rindex("\n", 0, text.index("seed", len(text) * 2 // 3))]))
    assert job.plan.optimizer.weight_decay is None
    assert job.plan.optimizer.lr in (1e-4, 3e-4)
    assert "incomplete-log" in [finding.code for finding in job.findings]


def test_a_pipe_is_read_like_a_file_and_never_written():
    def pipe():
        reading, writing = os.pipe()
        os.write(writing, f"torchrun --nproc_per_node 2 {TRAINER} --learning_rate 1e-4".encode())
        os.close(writing)
        return f"/dev/fd/{reading}"

    assert cfgx.show(pipe()).plan.batch.global_ == 8
    assert len(cfgx.check(pipe(), pipe()).jobs) == 2
    assert not cfgx.diff(pipe(), pipe()).differences
    assert b"+torchrun --nproc_per_node 4" in cfgx.rescale(pipe(), 4).patch
    with pytest.raises(cfgx.CfgxError, match="pipe"):
        cfgx.rescale(pipe(), 4, write=True)


def test_dev_stdin_is_standard_input():
    command = [sys.executable, "-m", "cfgx", "check", "/dev/stdin"]
    done = subprocess.run(command, input=real_log("trainer5"), capture_output=True, text=True, check=True)
    assert "Checked 1 job" in done.stdout


@pytest.mark.parametrize(("framework", "name", "text"), FOREIGN)
def test_other_frameworks_are_refused_by_name(framework, name, text):
    with pytest.raises(cfgx.CfgxError, match=f"this is a {framework} job"):
        cfgx.show(saved(name, text))
    (skipped,) = cfgx.check(".").to_json()["skipped"]
    assert skipped["path"] == name
    assert framework in skipped["reason"]


def test_a_log_of_neox_is_not_megatrons():
    names = ("hidden_size", "pipe_parallel_size", "pos_emb", "seq_length", "train_iters")
    with pytest.raises(cfgx.CfgxError, match="GPT-NeoX"):
        cfgx.show(saved("run.log", "\n".join(f"  {name} ........ 1........updated" for name in names)))


def test_a_script_is_refused_for_the_file_that_it_starts():
    saved("train.py", FOREIGN[8][2])
    with pytest.raises(cfgx.CfgxError, match="Lightning"):
        cfgx.show(saved("run.sh", f"deepspeed --num_gpus 2 {TRAINER} --learning_rate 1e-4"))


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("torchrun --nproc_per_node 2 other.py", ["."]),
        ("echo hello", ["ds.json", "run.sh"]),
        ("deepspeed --num_gpus 2 other.py --deepspeed_config gone.json", ["run.sh"]),
    ],
)
def test_check_names_what_it_did_not_read(capsys, text, paths):
    saved("ds.json", '{"train_micro_batch_size_per_gpu": 4, "optimizer": {"type": "AdamW"}}')
    saved("run.sh", text)
    assert [each.path for each in cfgx.check(paths).skipped] == ["run.sh"]
    run(["check", *paths])
    printed = capsys.readouterr().out
    assert "Not checked: run.sh" in printed
    assert "nothing found" not in printed


def test_check_of_a_folder_without_jobs_does_not_say_nothing_found(capsys):
    run(["check"])
    assert "No job was checked" in capsys.readouterr().out
