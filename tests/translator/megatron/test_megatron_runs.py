"""The reader and the writer, held to the real megatron-core."""

import subprocess

import pytest

from cfgx.base.files import Files
from cfgx.runtime.drivers.protocol import Miniature
from cfgx.smoke.traces import compare_traces, moved
from cfgx.translator.read import read_job
from tests.translator.megatron.jobs import (
    BATCH,
    COUPLED,
    CURVES,
    FP16,
    FP32,
    JOB,
    LAYOUTS,
    OFFLOAD,
    SHAPE,
    convert,
    curve,
    optimizer,
    rates,
    read_flags,
    zero,
)

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]


def done(result):
    assert result.outcome == "done", f"{result.message} ({result.log})"
    return result


def assert_megatron_agrees(worker, reading, plan):
    result = done(worker("megatron").full_size(reading.native, plan.run.steps))
    keys = {
        "global_batch": "batch.global", "micro": "batch.micro", "data": "parallel.data",
        "tensor": "parallel.tensor", "pipeline": "parallel.pipeline", "chunks": "parallel.chunks",
        "dtype": "precision.dtype", "stage": "sharding.stage", "offload_optimizer": "offload.optimizer",
        "recompute": "recompute.mode", "clip_norm": "optimizer.clip_norm", "steps": "run.steps",
    }  # fmt: skip
    assert {key: getattr(result.facts, fact) for fact, key in keys.items()} == {
        key: reading.plan.get(key) for key in keys.values()
    }
    assert result.facts.decoupled == (plan.optimizer.decay_mode == "decoupled")
    assert list(result.rates) == pytest.approx(rates(plan), abs=1e-6 * plan.optimizer.lr)


def written(output, folder):
    for name, text in output.files.items():
        (folder / name).write_text(text)
    return read_job(str(folder), Files())


GROWING = f"{SHAPE} --micro-batch-size 1 --lr 1 --step-batch-size-schedule '0:2 55:4 0.2K:8'"
SOURCES = [
    f"{JOB} --lr-decay-style inverse-square-root --min-lr 0.2",
    f"{JOB} --lr-decay-style inverse-square-root --lr-warmup-iters 2 --lr-decay-iters 4",
    f"{JOB} --lr-decay-style WSD --lr-wsd-decay-iters 3 --lr-warmup-iters 2 --lr-warmup-init 0.1",
    f"{JOB} --lr-decay-style cosine --lr-warmup-fraction 0.25 --max-steps 10",
    f"{JOB} --checkpoint-activations --checkpoint-num-layers 2 --data-impl mmap --DDP-impl local --fp16",
    f"{JOB} --data-impl mmap --tensor-model-parallel-size 4",
    f"{JOB} --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    f"{JOB} --use-custom-fsdp --data-parallel-sharding-strategy optim_grads --bf16",
    f"{SHAPE} {BATCH} --lr 1 --train-samples 100 --lr-warmup-samples 20 --lr-decay-samples 90",
    f"{SHAPE} {BATCH} --lr 1 --train-samples 150 --lr-warmup-samples 10 --rampup-batch-size 2 2 50",
    f"{GROWING} --train-iters 12 --lr-warmup-fraction 0.3 --lr-decay-style WSD --lr-wsd-decay-iters 6",
    f"{GROWING} --train-samples 70 --lr-warmup-samples 7",
]


@pytest.mark.parametrize("flags", SOURCES)
def test_the_plan_is_what_megatron_makes_of_the_flags(worker, flags):
    reading = read_flags(flags, ranks=2)
    assert_megatron_agrees(worker, reading, reading.plan)


@pytest.mark.parametrize("name", [*CURVES, *LAYOUTS])
def test_megatron_accepts_the_output_at_full_size(worker, tmp_path, name):
    output = convert((CURVES | LAYOUTS)[name][0])
    assert_megatron_agrees(worker, written(output, tmp_path), output.plan)


NAMES = ("bias", "layernorm")
TRAINED = {
    "decay on all": (FP32 | optimizer(no_decay="none") | zero(3), "AdamW", None),
    "coupled": (FP32 | COUPLED | zero(1), "Adam", {"vectors": True}),
    "by name": (FP32 | optimizer(no_decay="names", no_decay_names=NAMES), "AdamW", {"names": list(NAMES)}),
    "offload, fp16": (FP16 | OFFLOAD | zero(2), "AdamW", {"vectors": True}),
    "half gradients": ({"precision.gradients": "half"} | zero(2), "AdamW", {"vectors": True}),
}


@pytest.mark.parametrize("name", TRAINED)
def test_the_output_trains_as_plain_pytorch_does(worker, tmp_path, name):
    changes, adam, no_decay = TRAINED[name]
    output = convert(changes | curve(decay="polynomial", power=2))
    plain = {
        "optimizer": {
            "call": f"torch.optim.{adam}",
            "kwargs": {"lr": 1e-3, "weight_decay": 0.1, "betas": [0.9, 0.95]},
        },
        "no_decay": no_decay,
        "clip": 1.0,
        "scheduler": {
            "call": "transformers.get_polynomial_decay_schedule_with_warmup",
            "args": [10, 100, 0.0, 2.0],
        },
    }
    mini = Miniature(world=2, accumulation=2, steps=4, first_step=9, dtype=output.plan.precision.dtype)
    result = done(worker("megatron").miniature(written(output, tmp_path).native, mini))
    reference = done(worker("reference").miniature(plain, Miniature(accumulation=4, steps=4, first_step=9)))
    assert moved(result)
    assert not compare_traces(reference, result, mini)
    assert result.observed.decay == pytest.approx(reference.observed.decay)


def test_entry_runs_the_program_with_its_flags(framework_python, tmp_path):
    written(convert(COUPLED), tmp_path)
    (tmp_path / "lm").mkdir()
    (tmp_path / "lm/beside.py").write_text("from megatron.core.optimizer import OptimizerConfig\n")
    (tmp_path / "lm/train.py").write_text(
        "import sys, beside\nprint(__name__, *sys.argv, beside.OptimizerConfig().decoupled_weight_decay)\n"
    )
    command = [framework_python, "entry.py", "lm/train.py", "--lr", "1"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert ran.stdout.endswith("__main__ lm/train.py --lr 1 False\n"), ran.stderr
