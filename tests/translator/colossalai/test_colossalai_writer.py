"""The Booster writer: which plugin a Plan gets, and that the module reads back as that Plan."""

import ast
import random

import pytest

from cfgx.base.findings import CfgxError
from cfgx.translator.comparison import compare
from cfgx.translator.ledger import build_ledger
from tests.translator.colossalai.plans import (
    AUTOCAST,
    FP16,
    FP32,
    OFFLOAD,
    RAMP,
    RECOMPUTE,
    SGD,
    UNKNOWN,
    convert,
    parallel,
    read_back,
    zero,
)

WEIGHTS_TOO = OFFLOAD | {"offload.parameters": "cpu"}
NVME = {"offload.optimizer": "nvme", "offload.path": "/mnt/a b\"'\n"}

# The Plan, its plugin, and the keys that cannot stay as they are.
JOBS = {
    "fp32": (FP32, "TorchDDP", ""),
    "fp16-autocast": (FP16 | AUTOCAST, "TorchDDP", ""),
    "bf16-autocast": (AUTOCAST, "TorchDDP", ""),
    "master-weights": (RECOMPUTE, "HybridParallel", ""),
    "fixed-scale": (FP16 | {"precision.dynamic_scale": False}, "HybridParallel", ""),
    "fp8": ({"precision.fp8": True} | zero(1), "LowLevelZero", ""),
    "spared-by-name": (
        {"optimizer.no_decay": "names", "optimizer.no_decay_names": ("bias", "LayerNorm.weight")} | zero(1),
        "LowLevelZero",
        "",
    ),
    "zero-1": (FP32 | zero(1), "LowLevelZero", ""),
    "zero-2-offload": (FP16 | zero(2) | OFFLOAD, "LowLevelZero", ""),
    "no-master": (zero(2) | {"precision.weights": "half"}, "LowLevelZero", ""),
    "offload-unsharded": (OFFLOAD, "LowLevelZero", "sharding.stage"),
    "zero-3": (zero(3) | WEIGHTS_TOO, "Gemini", ""),
    "zero-3-part": (FP16 | zero(3) | OFFLOAD | {"offload.fraction": 0.4}, "Gemini", ""),
    "zero-3-nvme": (zero(3) | NVME | {"offload.parameters": "nvme"}, "Gemini", "offload.parameters"),
    "zero-3-weights-only": (zero(3) | {"offload.parameters": "cpu"}, "Gemini", "offload.optimizer"),
    "zero-3-fp32": (FP32 | zero(3) | WEIGHTS_TOO, "LowLevelZero", "sharding.stage offload.parameters"),
    "zero-3-sgd": (SGD | zero(3), "LowLevelZero", "sharding.stage"),
    "zero-3-tensor": (zero(3) | parallel(tensor=2), "HybridParallel", "sharding.stage"),
    "3d": (FP16 | zero(1) | parallel(tensor=2, pipeline=2, chunks=2, sequence=True), "HybridParallel", ""),
    "pipeline-zero-2": (zero(2) | parallel(pipeline=2), "HybridParallel", "sharding.stage"),
    "sequence-zero-2": (zero(2) | parallel(tensor=2, sequence=True), "HybridParallel", "sharding.stage"),
    "tensor-fp32-zero": (FP32 | zero(1) | parallel(tensor=2), "HybridParallel", "sharding.stage"),
    "few-micro-batches": (
        parallel(pipeline=8) | {"batch.micro": 16},
        "HybridParallel",
        "batch.micro batch.accumulation",
    ),
    "too-few-samples": (
        parallel(pipeline=16) | {"batch.global": 8},
        "HybridParallel",
        "batch.micro batch.accumulation parallel.world parallel.pipeline",
    ),
    "odd-interleaving": (
        parallel(pipeline=4, chunks=2) | {"batch.global": 48},
        "HybridParallel",
        "parallel.chunks",
    ),
    "context": (parallel(context=2), "HybridParallel", ""),
    "context-and-sequence": (
        parallel(context=2, tensor=2, sequence=True),
        "HybridParallel",
        "parallel.sequence",
    ),
    "context-of-gpt2": (
        parallel(context=2) | {"model.positions": "learned"},
        "HybridParallel",
        "batch.accumulation parallel.data parallel.context",
    ),
    "experts": (zero(1) | parallel(expert=4), "MoeHybridParallel", ""),
    "selective": ({"recompute.mode": "selective"}, "HybridParallel", "recompute.mode"),
    "ramp": (RAMP | zero(1), "LowLevelZero", ""),
    "ramp-in-a-pipeline": (RAMP | parallel(pipeline=2), "HybridParallel", ""),
}


def differing(output):
    back = read_back(output)
    assert [finding.message for finding in back.findings if finding.severity != "info"] == []
    assert [setting.name for setting in back.settings if setting.role in ("training", "unknown")] == []
    return {difference.key for difference in compare(output.reading, back)}


@pytest.mark.parametrize(("changes", "plugin", "moved"), JOBS.values(), ids=JOBS)
def test_a_job_reads_back(changes, plugin, moved):
    output = convert(changes)
    assert f" {plugin}Plugin(" in output.files["train_setup.py"]
    assert differing(output) == set(moved.split())
    assert all(output.outcomes[key].fate != "exact" for key in moved.split())
    assert [row.setting for row in build_ledger(output) if row.fate == "changed"] == []


@pytest.mark.parametrize("seed", range(60))
def test_any_layout_keeps_the_training(seed):
    pick = random.Random(seed).choice
    degrees = parallel(tensor=pick([1, 2]), pipeline=pick([1, 1, 2, 4]), context=pick([1, 1, 2]))
    changes = (
        degrees
        | pick([FP32, FP16, {}, AUTOCAST])
        | zero(pick(range(4)))
        | pick([{}, OFFLOAD, WEIGHTS_TOO, NVME])
    )
    changes |= pick([{}, {}, RAMP]) | pick([{}, SGD]) | pick([{}, {"model.positions": "learned"}])
    changes |= parallel(sequence=pick([False, True]), chunks=pick([1, 2]))
    output = convert(changes)
    keys = differing(output)
    assert not any(key.startswith(("optimizer", "schedule", "run", "batch.global")) for key in keys)
    assert [key for key in keys if output.outcomes[key].fate == "exact"] == []


def test_a_pipeline_keeps_the_mean_over_tokens():
    output = convert(parallel(pipeline=2) | {"batch.loss_mean": "token"})
    assert [row.setting for row in build_ledger(output) if row.fate == "changed"] == []
    assert read_back(output).plan.batch.loss_mean == "token"


def test_a_ramp_that_starts_below_the_stages_keeps_the_pipeline():
    output = convert(parallel(pipeline=8) | {"batch.ramp": ((0, 4), (10, 128))})
    assert differing(output) <= {"batch.micro", "batch.accumulation"}
    assert [finding.code for finding in output.findings] == ["layout-fallback"]


@pytest.mark.parametrize("layout", [zero(3), parallel(tensor=2) | zero(0)])
def test_a_limit_that_only_measures_the_norm_reads_as_no_clipping(layout):
    output = convert(layout | {"optimizer.clip_norm": 0})
    assert "max_norm=1e30" in output.files["train_setup.py"]
    assert read_back(output).plan.optimizer.clip_norm == 0


def test_split_experts_are_clipped_by_one_norm_only_while_the_module_sees_to_it():
    output = convert(parallel(expert=4) | zero(1))
    output.files["train_setup.py"] = output.files["train_setup.py"].replace("** 0.5", "** 0.25")
    unplanned = [setting.name for setting in read_back(output).settings if setting.role == "training"]
    assert unplanned == ["MoeHybridParallelPlugin.max_norm"]


@pytest.mark.parametrize(
    ("key", "required"),
    [
        ("optimizer.lr", "LEARNING_RATE"),
        ("optimizer.clip_norm", "CLIP_NORM"),
        ("optimizer.name", "build_optimizer()"),
        ("optimizer.no_decay", "parameter_groups()"),
        ("schedule.decay", "build_scheduler()"),
        ("recompute.mode", "RECOMPUTE"),
        ("precision.loss_scale", "INITIAL_LOSS_SCALE"),
        ("run.seed", "SEED"),
    ],
)
@pytest.mark.parametrize("layout", [zero(2), AUTOCAST])
def test_an_unknown_is_a_required_input(key, required, layout):
    output = convert(FP16 | layout | {key: UNKNOWN})
    back = read_back(output)
    assert list(output.inputs) == [required, "build_model()", "load_data()"]
    assert back.is_unknown(key)
    assert (back.plan.batch.global_, back.plan.precision.dtype) == (128, "fp16")


def test_the_module_is_read_from_its_code():
    output = convert(zero(1))
    text = output.files["train_setup.py"]
    output.files["train_setup.py"] = text.replace("range(ACCUMULATION)", "range(3)").replace(
        "stage=ZERO_STAGE", "stage=2"
    )
    back = read_back(output)
    assert (back.plan.batch.accumulation, back.plan.sharding.stage) == (3, 2)
    assert "loss-not-averaged" in [finding.code for finding in back.findings]


@pytest.mark.parametrize(("release", "launch"), [("0.3.7", "config={}, seed=SEED"), ("0.3.8", "seed=SEED")])
def test_an_old_release_gets_its_launch_config(release, launch):
    tree = ast.parse(convert(zero(1), f"colossalai@{release}").files["train_setup.py"])
    assert f"launch_from_torch({launch})" in ast.unparse(tree)


def test_a_release_without_the_plugin_is_refused():
    with pytest.raises(CfgxError) as caught:
        convert(parallel(tensor=2), "colossalai@0.3.0")
    assert "colossalai@0.3.2" in caught.value.finding.hint


@pytest.mark.parametrize(("offload", "unpins"), [({}, True), (OFFLOAD, False)])
def test_gemini_keeps_its_pinned_copies_only_to_offload(offload, unpins):
    back = read_back(convert(zero(3) | offload))
    assert ("unpin_shards()" in [setting.name for setting in back.settings]) == unpins
