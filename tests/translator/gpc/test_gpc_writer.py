"""The written gpc.config reads back as the job that it came from, or the ledger says why not."""

import ast

import pytest

from cfgx.translator.ledger import build_ledger
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.jobs import codes, read
from tests.translator.colossalai.plans import (
    FP16,
    FP32,
    OFFLOAD,
    RAMP,
    RECOMPUTE,
    SGD,
    UNKNOWN,
    convert,
    parallel,
    zero,
)

TARGET = "colossalai-gpc"
STATIC = FP16 | {"precision.dynamic_scale": False}
# Each job, and the keys that are not carried over.
JOBS = {
    "fp32": (FP32, {}),
    "fp32-unclipped": (FP32 | {"optimizer.clip_norm": 0}, {}),
    "fp16": (FP16 | RECOMPUTE | SGD, {}),
    "static-scale": (STATIC, {}),
    "static-scale-zero": (STATIC | zero(3), {}),
    "tensor-pipeline": (FP32 | parallel(tensor=2, pipeline=4) | RECOMPUTE, {}),
    "2.5d": (FP16 | parallel(tensor=8, tensor_mode="2.5d"), {}),
    "names": (FP16 | {"optimizer.no_decay": "names", "optimizer.no_decay_names": ("bias", "ln")}, {}),
    "ramp": (FP16 | RAMP, {}),
    "ramp-pipeline": (FP16 | RAMP | parallel(pipeline=2), {}),
    "zero-2": (FP16 | zero(2), {}),
    "bf16-zero-3": (zero(3) | OFFLOAD | {"offload.parameters": "cpu"}, {}),
    "unknown-numbers": (FP32 | {"optimizer.lr": UNKNOWN, "optimizer.clip_norm": UNKNOWN}, {}),
    "unknown-builders": (FP16 | {"optimizer.name": UNKNOWN, "schedule.decay": UNKNOWN}, {}),
    "lamb": (FP32 | {"optimizer.name": "lamb"}, None),
    "bf16": ({}, {"precision.dtype": "changed"}),
    "zero-1": (zero(1), {"sharding.stage": "manual"}),
    "optimizer-offload": (FP16 | zero(2) | OFFLOAD, {"offload.parameters": "manual"}),
    "fp32-zero": (FP32 | zero(3) | OFFLOAD, {"sharding.stage": "manual", "offload.optimizer": "manual"}),
    "context": (FP16 | parallel(context=2), {"parallel.context": "manual", "parallel.data": "manual"}),
    "interleaved": (FP16 | parallel(pipeline=2, chunks=2), {"parallel.chunks": "manual"}),
    "selective": (FP16 | {"recompute.mode": "selective"}, {"recompute.mode": "manual"}),
}


@pytest.mark.parametrize("release", ["", "@0.2.5", "@0.3.1", "@0.3.4"])
@pytest.mark.parametrize(("changes", "lost"), JOBS.values(), ids=JOBS)
def test_a_job_reads_back(changes, lost, release):
    output = convert(changes, TARGET + release)
    back = read_back(output, "out")
    assert back.plan.batch.global_ == 128
    assert codes(back, "warning") + codes(back, "error") == []
    assert unexplained(output, back) == []
    if not release and lost is not None:
        fates = {
            key: outcome.fate for key, outcome in output.outcomes.items() if key in output.reading.origins
        }
        assert {key: fate for key, fate in fates.items() if fate in ("changed", "manual")} == lost


def assignments(output):
    nodes = (node for node in ast.parse(output.files["config.py"]).body if isinstance(node, ast.Assign))
    return {node.targets[0].id: ast.unparse(node.value) for node in nodes}


def test_a_megatron_job_becomes_a_plain_config():
    launch = """
        torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 24 --hidden-size 1024 \\
          --num-attention-heads 16 --seq-length 1024 --max-position-embeddings 1024 \\
          --micro-batch-size 8 --global-batch-size 64 --train-iters 5000 --lr 1.5e-4 \\
          --lr-decay-style cosine --lr-warmup-fraction 0.01 --checkpoint-activations --fp16
    """
    output = write_job(read({"job.sh": launch}), TARGET)
    written = assignments(output)
    expected = {"BATCH_SIZE": "8", "TRAIN_ITERS": "5000", "clip_grad_norm": "1.0", "RECOMPUTE": "True"}
    assert {name: written[name] for name in expected} == expected
    assert "gradient_accumulation" not in written
    assert [row.setting for row in build_ledger(output) if row.fate == "changed"] == []


def test_a_pipeline_never_gets_gradient_accumulation():
    written = assignments(convert(FP16 | parallel(pipeline=2), TARGET))
    assert (written["BATCH_SIZE"], written["NUM_MICRO_BATCHES"]) == ("16", "8")
    assert "gradient_accumulation" not in written


def test_bf16_points_to_the_booster():
    assert "`colossalai`" in convert({}, TARGET).outcomes["precision.dtype"].note


def test_a_schedule_constant_of_a_config_is_written_through():
    reading = read({"config.py": "BATCH_SIZE = 4\nWARMUP_EPOCHS = 3\nparallel = dict()"}, world_size=2)
    assert assignments(write_job(reading, TARGET))["WARMUP_EPOCHS"] == "3"


@pytest.mark.parametrize(
    ("file", "old", "new", "unknown", "warnings"),
    [
        ("config.py", "math.cos(", "math.sin(", True, []),
        ("train_setup.py", "config.learning_rate(step)", "config.learning_rate(2 * step)", True, []),
        ("train_setup.py", "lambda *_: scheduler.step()", "lambda *_: None", True, []),
        ("train_setup.py", "    clip_once_a_step(state, optimizer)\n", "", False, ["legacy-clipping"]),
    ],
)
def test_an_edit_shows(file, old, new, unknown, warnings):
    output = convert(FP32, TARGET)
    output.files[file] = output.files[file].replace(old, new)
    back = read_back(output, "out")
    assert (back.is_unknown("schedule.decay"), codes(back, "warning")) == (unknown, warnings)
