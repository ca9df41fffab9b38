"""Megatron's layers, against peaks that Megatron-LM's functional tests recorded on H100s (docs/memory.md)."""

import json

import pytest
import yaml

from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import Hardware
from scripts import compare_memory
from tests.jobs import read

MIB = 2**20
GPT = """--num-layers 12 --hidden-size 512 --num-attention-heads 8 --seq-length 1024 --vocab-size 50257 --bf16
    --max-position-embeddings 1024 --micro-batch-size 4 --global-batch-size 32 --deterministic-mode
    --no-gradient-accumulation-fusion"""
TP2, PP4 = "--tensor-model-parallel-size 2", "--pipeline-model-parallel-size 4"
EXPERTS = f"""{TP2} --sequence-parallel --num-experts 8 --expert-model-parallel-size 2 --moe-router-topk 1
    --disable-bias-linear --use-distributed-optimizer"""
LOGITS = 4 * 1024 * 50304


def estimated(flags):
    script = f"torchrun --nproc_per_node 8 pretrain_gpt.py {GPT} {flags}"
    return estimate(read({"run.sh": " ".join(script.split())}), Hardware())


def last(flags):
    return estimated(flags).stages[-1]


@pytest.mark.parametrize(
    ("flags", "peak"),
    [
        ("--use-distributed-optimizer", 2567),
        (f"{PP4} --transformer-impl local", 2619),
        (
            f"""{PP4} --num-layers-per-virtual-pipeline-stage 1 --attention-backend unfused
            --global-batch-size 40 --microbatch-group-size-per-virtual-pipeline-stage 5""",
            4408,
        ),
        (EXPERTS, 2059),
        (f"{EXPERTS} --num-distributed-optimizer-instances 2", 2403),
        (f"{EXPERTS} --moe-grouped-gemm --attention-backend unfused", 3148),
    ],
)
def test_recorded_peaks(flags, peak):
    assert last(flags).gpu.total == pytest.approx(peak * MIB, rel=0.01)


@pytest.mark.parametrize(("kind", "more"), [("native", 4 * LOGITS), ("te", 0)])
def test_only_the_compiled_cross_entropy_takes_more(kind, more):
    fused = last(f"--cross-entropy-loss-fusion --cross-entropy-fusion-impl {kind}")
    assert fused.gpu.total - last("").gpu.total == more


def test_multi_token_prediction_loads_the_last_stage():
    flags = f"{PP4} --position-embedding-type rope --untie-embeddings-and-output-weights"
    plain, ahead = estimated(flags), estimated(f"{flags} --mtp-num-layers 2")
    layer = 12 * 512**2 + 13 * 512
    added = 2 * (layer + 2 * 512**2 + 6 * 512)
    assert ahead.parameters - plain.parameters == added
    assert ahead.stages[-1].parameters - plain.stages[-1].parameters == added + 50304 * 512
    assert ahead.stages[-1].kept.saved - plain.stages[-1].kept.saved > 2 * 4 * LOGITS
    assert ahead.stages[:-1] == plain.stages[:-1]


@pytest.mark.parametrize(
    ("flags", "layers"),
    [
        ("--pipeline-model-parallel-layout 'Et|(tt|)*5t|L'", [3, 4, 3, 2]),
        (
            "--num-layers 6 --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split",
            [1, 2, 2, 1],
        ),
    ],
)
def test_stated_stages(flags, layers):
    assert [stage.layers for stage in estimated(f"{PP4} {flags}").stages] == layers


def test_only_the_named_modules_are_recomputed_or_offloaded():
    flags = f"{EXPERTS} --attention-backend unfused"
    inner = 12 * 4096 * 2048  # one tensor of the experts' width in each layer, on 2 tensor ranks
    plain = last(flags).kept
    recomputed = last(f"{flags} --recompute-granularity selective --recompute-modules moe_act").kept
    assert plain.saved - recomputed.saved == 2 * inner
    offloaded = estimated(f"{flags} --fine-grained-activation-offloading --offload-modules moe_act")
    assert plain.saved - offloaded.stages[-1].kept.saved == inner
    assert offloaded.node.activations == 8 * inner


def test_the_comparison_keeps_tests_of_one_shape_in_one_half(tmp_path):
    widths = {"a": 64, "b": 64, "c": 128, "d": 256, "unlisted": 64}
    for name, width in widths.items():
        folder = tmp_path / "tests/functional_tests/test_cases/gpt" / name
        folder.mkdir(parents=True)
        (folder / "model_config.yaml").write_text(yaml.safe_dump({"MODEL_ARGS": {"--hidden-size": width}}))
        values = {compare_memory.PEAK: {"values": {"1": 5, "2": "nan", "3": 7}}}
        (folder / compare_memory.GOLDEN).write_text(json.dumps(values))
    recipes = tmp_path / "tests/test_utils/recipes/h100"
    recipes.mkdir(parents=True)
    recipe = {"spec": {"nodes": 1, "gpus": 8}, "products": [{"test_case": [name]} for name in "abcd"]}
    (recipes / "gpt.yaml").write_text(yaml.safe_dump(recipe))

    tests, left_out = compare_memory.recorded(tmp_path)
    halves = {half: [test.name for test in own] for half, own in compare_memory.halves(tests).items()}
    assert halves == {"fitted": ["a", "b"], "held-back": ["c", "d"]}
    assert ({test.peak for test in tests}, left_out.total()) == ({7}, 1)
