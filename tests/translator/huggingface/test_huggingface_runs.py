"""The real Trainer against the other frameworks, and against faults that it has to catch."""

import json
import os
import socket
import subprocess

import pytest

from cfgx.api.verifying import native_of
from cfgx.base.files import Files
from cfgx.smoke.options import SmokeOptions
from cfgx.translator.read import read_job
from cfgx.translator.write import write_job
from tests.translator.huggingface.jobs import ORDINARY, SOURCES, job

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

PLAIN = job(f"{ORDINARY} --fsdp")


@pytest.fixture
def saved(tmp_path, python_of):
    python_of("huggingface")

    def save(name, files):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text if isinstance(text, str) else json.dumps(text))
        return read_job(str(tmp_path / name), Files())

    return save


@pytest.mark.parametrize(
    ("source", "target", "engine"),
    [
        ("examples/megatron", "huggingface", "fsdp2"),
        ("examples/deepspeed", "huggingface", "fsdp2"),
        pytest.param("examples/colossalai", "huggingface", "deepspeed", marks=pytest.mark.representative),
        ("fsdp2", "megatron", None),
        ("all-auto", "deepspeed", None),
        ("accelerate-fsdp1", "colossalai", None),
    ],
)
def test_a_conversion_trains_the_same_and_really_shards(source, target, engine, saved, smoke):
    reading = saved("source", SOURCES[source]) if source in SOURCES else read_job(source, Files())
    written = saved("target", write_job(reading, target, engine).files)
    verdict = smoke.verify(native_of(reading), native_of(written))
    assert verdict.status == "passed", (verdict.faults, verdict.gaps, verdict.differences)
    side = "target" if target == "huggingface" else "source"
    assert any(line.startswith(f"{side}: sharding stage") for line in verdict.checked)


BY_TOKEN = {"run.sh": job(ORDINARY)["run.sh"].replace("--bf16", "")}
MEGATRON_BY_TOKEN = """torchrun --nproc_per_node 4 pretrain_gpt.py --num-layers 4 --hidden-size 64 \\
  --num-attention-heads 4 --seq-length 32 --max-position-embeddings 32 --micro-batch-size 1 \\
  --global-batch-size 16 --lr 1e-3 --train-iters 100 --tensor-model-parallel-size 2 \\
  --calculate-per-token-loss --tokenizer-type NullTokenizer --vocab-size 100 --mock-data
"""


@pytest.mark.parametrize(
    ("source", "target"), [(BY_TOKEN, "colossalai-gpc"), ({"run.sh": MEGATRON_BY_TOKEN}, "colossalai")]
)
def test_a_mean_over_tokens_carries_over(source, target, saved, smoke):
    reading = saved("source", source)
    written = saved("target", write_job(reading, target).files)
    assert written.plan.batch.loss_mean == "token"
    verdict = smoke.verify(native_of(reading), native_of(written))
    assert verdict.status == "passed", (verdict.faults, verdict.gaps, verdict.differences)


def test_weights_that_forget_the_other_ranks_fail(saved, smoke):
    reading = saved("source", BY_TOKEN)
    files = write_job(reading, "deepspeed").files
    files["train_setup.py"] = files["train_setup.py"].replace(
        "dist.all_reduce(total)", "total *= dist.get_world_size()"
    )
    verdict = smoke.verify(native_of(reading), native_of(saved("target", files)), SmokeOptions(execute=True))
    assert verdict.status == "failed"
    assert "weighted by its labels" in verdict.first_difference.detail


FALLS_BACK = """
import runpy, transformers

class Trainer(transformers.Trainer):
    def _build_accelerator_args(self, **kwargs):  # as Accelerate does on a CPU without the stand-in
        return super()._build_accelerator_args(**kwargs | {"fsdp_plugin": None})

if __name__ == "__main__":
    runpy.run_path("train.py")
"""


@pytest.mark.parametrize(
    ("fault", "blamed"),
    [
        ({"run.sh": PLAIN["run.sh"].replace("--fsdp", "--fsdp --use_cpu")}, "sharding.stage"),
        (
            {"run.sh": PLAIN["run.sh"].replace("train.py", "entry.py train.py"), "entry.py": FALLS_BACK},
            "sharding.stage",
        ),
        ({"run.sh": PLAIN["run.sh"].replace("--warmup_steps 10", "--warmup_steps 11")}, "schedule"),
    ],
    ids=["use-cpu", "silent-ddp", "warm-up"],
)
def test_a_planted_fault_fails(fault, blamed, saved, smoke):
    verdict = smoke.verify(native_of(saved("source", PLAIN)), native_of(saved("target", fault)))
    assert verdict.status == "failed"
    assert blamed in [each.setting for each in verdict.differences if each.effect == "fails"]


RAGGED = """
import json, os, sys
import torch
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = LlamaConfig(vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1,
                     num_attention_heads=1)
model, tokens = LlamaForCausalLM(config), torch.randint(16, (8, 12))
labels = tokens.masked_fill(torch.arange(12) > torch.arange(8)[:, None] + 1, -100)
batches = [{"input_ids": t, "labels": l} for t, l in zip(tokens.split(2), labels.split(2))]
losses = torch.stack([model(**batch).loss for batch in batches]).detach()
(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
data = [{"input_ids": t, "labels": l} for t, l in zip(tokens, labels)]
loss = Trainer(model=model, args=args, train_dataset=data).train().training_loss
dist = torch.distributed
exec(os.environ["LABEL_WEIGHTS"])
by_token = (losses * torch.tensor(label_weights(batches, "cpu"))).mean()
print("LOSSES", json.dumps([loss, float(losses.mean()), float(by_token)]))
"""


@pytest.mark.parametrize("mean", ["micro-batch", "token"])
def test_the_written_launch_script_runs_and_averages_unequal_samples_as_planned(
    mean, python_of, saved, tmp_path
):
    from cfgx.codegen.rendering import render
    from cfgx.codegen.versions import TODAY

    needed = map(TODAY.template("batches").definitions.__getitem__, ("next_tokens", "label_weights"))
    label_weights = "\n".join(render(each, {"loss_mean": "token"}, {}) for each in needed)
    flags = "--per_device_train_batch_size 2 --gradient_accumulation_steps 4 --max_steps 1 --use_cpu"
    saved("source", {"run.sh": f"torchrun train.py {flags} --train_sampling_strategy sequential"})
    reading = read_job(str(tmp_path / "source"), Files(), given={"batch.loss_mean": mean})
    saved("target", write_job(reading, "huggingface").files)
    (tmp_path / "train.py").write_text(RAGGED)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "LABEL_WEIGHTS": label_weights}
    variables |= {"PATH": f"{python_of('huggingface').parent}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}
    command = ["bash", "target/launch.sh", "--save_strategy", "no"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-3000:]
    loss, by_batch, by_token = json.loads(done.stdout.partition("LOSSES")[2].splitlines()[0])
    assert by_batch != pytest.approx(by_token, rel=1e-4)
    assert loss == pytest.approx(by_token if mean == "token" else by_batch, rel=1e-6)
