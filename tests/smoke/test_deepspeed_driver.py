"""DeepSpeed's real engine against the plain PyTorch loop."""

from dataclasses import replace

import pytest

from cfgx.runtime.drivers import layout
from cfgx.runtime.drivers.protocol import Miniature
from cfgx.smoke import traces
from tests.smoke.jobs import ADAM, BF16, CPU, FP16, REFERENCE, deepspeed, module, zero

pytestmark = pytest.mark.frameworks

FIRST_STEP = 1998
FP32_GRADIENTS = {"data_types": {"grad_accum_dtype": "fp32"}}
# job, precision, (stage, optimizer offload, parameter offload) that must be observed
JOBS = {
    "stage 0": (deepspeed(), "fp32", (0, False, False)),
    "stage 1": (deepspeed(zero(1) | BF16 | FP32_GRADIENTS), "bf16", (1, False, False)),
    "stage 2": (deepspeed(zero(2) | FP16, optimizer=REFERENCE["optimizer"]), "fp16", (2, False, False)),
    "offload": (deepspeed(zero(2, offload_optimizer=CPU)), "fp32", (2, True, False)),
    "stage 3": (deepspeed(zero(3) | BF16), "bf16", (3, False, False)),
    "both offloads": (deepspeed(zero(3, offload_optimizer=CPU, offload_param=CPU)), "fp32", (3, True, True)),
    "pipeline": (deepspeed(zero(1), pipeline=8), "fp32", (1, False, False)),
    "AutoTP": (deepspeed({"tensor_parallel": {"autotp_size": 16}}), "fp32", (0, False, False)),
    "mpu": (deepspeed(zero(1), tensor=2), "fp32", (1, False, False)),
    "autocast": (
        deepspeed({"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}),
        "bf16",
        (0, False, False),
    ),
}


@pytest.fixture(scope="module")
def reference(worker):
    return worker("reference").miniature(REFERENCE, Miniature(accumulation=4, first_step=FIRST_STEP))


def train(worker, native, dtype):
    full = worker("deepspeed").full_size(native)
    assert full.outcome == "done", full.message
    mini = replace(layout.fit(full.facts, layout.Shared(first_step=FIRST_STEP)), dtype=dtype)
    result = worker("deepspeed").miniature(native, mini, full.facts)
    assert result.outcome == "done", result.message
    assert traces.incomplete(result, mini) is None
    return mini, result


@pytest.mark.parametrize("name", JOBS)
def test_trains_as_plain_pytorch_does(worker, reference, name):
    native, dtype, placement = JOBS[name]
    mini, result = train(worker, native, dtype)
    assert traces.compare_traces(reference, result, mini) == []
    seen = result.observed
    assert (seen.stage, seen.offload_optimizer, seen.offload_parameters) == placement
    assert (seen.recompute, seen.decay) == ("full", reference.observed.decay)


@pytest.mark.parametrize(
    ("dtype", "section", "quantity"),
    [
        ("bf16", '"bf16": {"enabled": true}', "change in weights"),
        ("fp16", '"fp16": {"enabled": true}', "gradient norm"),
    ],
)
def test_the_defects_of_stage_0_in_16_bits_are_real(worker, reference, tmp_path, dtype, section, quantity):
    native = module(tmp_path, ('"bf16": {"enabled": false}', section), ('"stage": 1', '"stage": 0'))
    mini, result = train(worker, native, dtype)
    assert traces.compare_traces(reference, result, mini)[0].quantity == quantity


@pytest.mark.parametrize(("native", "dtype"), [(deepspeed(FP16), "fp16"), (deepspeed(pipeline=2), "fp32")])
def test_a_config_that_meets_a_defect_is_run_around_it_and_says_so(worker, reference, native, dtype):
    mini, result = train(worker, native, dtype)
    assert traces.compare_traces(reference, result, mini) == []
    assert "at ZeRO stage 0 DeepSpeed" in result.gaps[0]


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        (deepspeed(zero(3) | BF16, world_size=1024), {"global_batch": 16384, "stage": 3, "dtype": "bf16"}),
        (deepspeed({"tensor_parallel": {"autotp_size": 8}}), {"global_batch": 32, "data": 2, "tensor": 8}),
        (deepspeed(pipeline=16), {"global_batch": 16, "data": 1, "pipeline": 16}),
        (deepspeed({"train_batch_size": 64}, world_size=None), {"global_batch": 64, "data": 4}),
        (deepspeed(world_size=None), {"global_batch": None}),
        (deepspeed({"optimizer": {"type": "Adam"}}), {"decoupled": True, "weight_decay": 0.0}),
        (deepspeed({"optimizer": {"type": "Lamb", "params": ADAM}}), {"optimizer": "lamb"}),
        (deepspeed({"optimizer": {"unknown": "built elsewhere"}}), {"unknown": ["optimizer"]}),
        (
            deepspeed(zero(2, offload_param=CPU)),
            {"offload_parameters": "none", "idle": ["offload.parameters"]},
        ),
        (deepspeed(zero(3, offload_optimizer={"device": "nvme"})), {"offload_optimizer": "nvme"}),
    ],
)
def test_reads_facts_back(worker, native, expected):
    full = worker("deepspeed").full_size(native)
    assert full.outcome == "done", full.message
    assert {name: getattr(full.facts, name) for name in expected} == expected


def test_reads_the_configured_scheduler(worker):
    params = {"warmup_max_lr": 0.1, "warmup_num_steps": 2, "total_num_steps": 6, "warmup_type": "linear"}
    native = deepspeed({"scheduler": {"type": "WarmupDecayLR", "params": params}}, scheduler=None, steps=None)
    assert list(worker("deepspeed").full_size(native).rates) == pytest.approx([0, 0, 0.05, 0.1, 0.075, 0.05])


@pytest.mark.parametrize(
    ("native", "words"),
    [
        (deepspeed({"train_batch_size": 7}), "train_batch_size"),
        (deepspeed(BF16 | FP16), "fp16"),
        (deepspeed(zero(2), pipeline=2), "pipeline"),
        (deepspeed(zero(2, offload_optimizer=CPU), optimizer=REFERENCE["optimizer"]), "ZeRO-Offload"),
    ],
)
def test_passes_on_a_refusal(worker, native, words):
    full = worker("deepspeed").full_size(native)
    assert full.outcome == "refused"
    assert words in full.message


def test_monitors_stay_off(worker, tmp_path):
    native = deepspeed({"csv_monitor": {"enabled": True, "output_path": str(tmp_path)}})
    assert worker("deepspeed").full_size(native).outcome == "done"
    assert list(tmp_path.iterdir()) == []
