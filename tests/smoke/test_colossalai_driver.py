"""The Booster driver on the real ColossalAI, against a plain PyTorch loop."""

import math

import pytest

from tests.smoke.colossalai_jobs import (
    ADAM,
    CLIENTS,
    HYBRID_ADAM,
    call,
    differences,
    facts_of,
    miniature,
    seen,
)

pytestmark = pytest.mark.frameworks


def job(plugin, script=None, **arguments):
    loop = {"micro_batch": 16, "accumulation": 4, "loss_divisor": 4}
    plugin = call(f"colossalai.booster.plugin.{plugin}Plugin", **arguments)
    return CLIENTS | loop | {"plugin": plugin} | (script or {})


RECOMPUTE = {"recompute": True}
ONE_BATCH = {"accumulation": 1, "loss_divisor": 1}
DDP = job("TorchDDP", {"clip": 1.0})
AMP = DDP | {"booster": {"mixed_precision": "fp16"}}
ZERO_2 = job("LowLevelZero", HYBRID_ADAM, stage=2, cpu_offload=True, max_norm=1.0)
CLIPPED_GEMINI = {"max_norm": 1.0, "enable_gradient_accumulation": True}
OFFLOADS = {"offload_optim_frac": 1.0, "offload_param_frac": 1.0}
GEMINI = job("Gemini", HYBRID_ADAM | RECOMPUTE, **OFFLOADS, **CLIPPED_GEMINI)
FUSED_ADAM = {"optimizer": call("colossalai.nn.optimizer.FusedAdam", **ADAM)}
PIPELINE = {"pp_size": 2, "num_microbatches": 4, "max_norm": 1.0}
HYBRID = job("HybridParallel", RECOMPUTE, tp_size=2, zero_stage=1, precision="bf16", **PIPELINE)
INTERLEAVED = {"pp_style": "interleaved", "num_model_chunks": 2}
SEQUENCE = {"enable_sequence_parallelism": True, "sequence_parallelism_mode": "split_gather"}
PLAIN = ("none", 0, False, False)


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        (DDP, {"global_batch": 512, "dtype": "fp32", "stage": 0, "clip_norm": 1.0, "schedule_steps": 20}),
        (AMP | {"accumulation": 100}, {"accumulation": 100, "dtype": "fp16"}),
        (ZERO_2, {"dtype": "fp16", "stage": 2, "offload_optimizer": "cpu", "decoupled": True}),
        (job("LowLevelZero", {"clip": 1.0}), {"stage": 1, "clip_norm": 0.0}),
        (GEMINI | {"world_size": 1000}, {"data": 1000, "stage": 3, "offload_parameters": "cpu"}),
        (job("Gemini", HYBRID_ADAM, offload_param_frac=1.0), {"offload_parameters": "none"}),
        (job("Gemini", {"optimizer": {"unknown": "built elsewhere"}}), {"unknown": ["optimizer"]}),
        (
            job("MoeHybridParallel", {"world_size": 32}, tp_size=2, ep_size=4, zero_stage=1, **PIPELINE),
            {"data": 8, "stage": 1, "clip_norm": 1.0, "global_batch": 512},
        ),
        (job("MoeHybridParallel", tp_size=1, pp_size=1, ep_size=8, zero_stage=1), {"data": 8, "stage": 1}),
        (HYBRID, {"data": 2, "micro": 4, "accumulation": 16, "global_batch": 128, "recompute": "full"}),
        (
            job(
                "HybridParallel",
                {"world_size": 4096} | ONE_BATCH,
                tp_size=8,
                pp_size=16,
                microbatch_size=1,
                **INTERLEAVED,
            ),
            {"data": 32, "tensor": 8, "pipeline": 16, "chunks": 2, "accumulation": 16, "global_batch": 512},
        ),
        (
            job("HybridParallel", {"world_size": None}, tp_size=4, pp_size=1, cpu_offload=True),
            {"world": 4, "offload_optimizer": "none", "idle": ["offload.optimizer"]},
        ),
    ],
)
def test_facts_are_read_from_the_live_objects(worker, native, expected):
    assert facts_of(worker("colossalai").full_size(native), expected) == expected


@pytest.mark.parametrize("calls", [1, 4])
def test_the_schedule_is_read_at_every_step(worker, calls):
    result = worker("colossalai").full_size(DDP | {"scheduler_per_micro_batch": calls > 1}, horizon=5)
    expected = [1e-3 * (1 + math.cos(math.pi * calls * step / 20)) / 2 for step in range(5)]
    assert list(result.rates) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("native", "outcome", "words"),
    [
        (job("LowLevelZero", stage=3), "refused", "stage 1/2"),
        (job("Gemini"), "refused", "available list"),
        (job("Gemini", HYBRID_ADAM, placement_policy="cpu"), "refused", "placement_policy"),
        (job("HybridParallel", tp_size=3, pp_size=1), "refused", "not divisible"),
        (job("HybridParallel", tp_size=1, pp_size=4, num_microbatches=2), "refused", "number of stages"),
        (job("LowLevelZero", stage={"unknown": "an argument"}), "cannot-run", "stage"),
        (job("TorchFSDP"), "cannot-run", "TorchFSDPPlugin"),
    ],
)
def test_what_does_not_start_says_why(worker, native, outcome, words):
    result = worker("colossalai").full_size(native)
    assert (result.outcome, words in result.message) == (outcome, True), result.message


MATCHING = {
    "ddp": (DDP, miniature(), PLAIN),
    "ddp-amp": (AMP, miniature(dtype="fp16"), PLAIN),
    "zero-1": (job("LowLevelZero", FUSED_ADAM, max_norm=1.0), miniature(), ("none", 1, False, False)),
    "zero-2-offload": (ZERO_2, miniature(dtype="fp16"), ("none", 2, True, False)),
    "gemini-in-fp32": (GEMINI, miniature(), ("full", 0, False, False)),
    "gemini-offloads": (GEMINI, miniature(dtype="fp16"), ("full", 3, True, True)),
    "gemini-gathered": (
        job("Gemini", HYBRID_ADAM, shard_param_frac=0.0, precision="bf16", **CLIPPED_GEMINI),
        miniature(dtype="bf16"),
        ("none", 2, False, False),
    ),
    "gemini-one-batch": (
        job("Gemini", HYBRID_ADAM | ONE_BATCH, offload_optim_frac=1.0, max_norm=1.0),
        miniature(dtype="fp16"),
        ("none", 3, True, False),
    ),
    "tensor-pipeline": (HYBRID, miniature(4, tensor=2, pipeline=2), ("full", 0, False, False)),
    "pipeline-zero-1": (HYBRID, miniature(4, pipeline=2, dtype="bf16"), ("full", 1, False, False)),
    "interleaved": (
        job("HybridParallel", tp_size=1, **PIPELINE, **INTERLEAVED),
        miniature(pipeline=2),
        PLAIN,
    ),
    "sequence": (
        job("HybridParallel", tp_size=2, pp_size=1, max_norm=1.0, enable_flash_attention=True, **SEQUENCE),
        miniature(tensor=2, dtype="fp16"),
        PLAIN,
    ),
}


@pytest.mark.parametrize(("native", "mini", "observed"), MATCHING.values(), ids=MATCHING)
def test_a_miniature_trains_as_a_plain_loop_does(worker, native, mini, observed):
    result = worker("colossalai").miniature(native, mini)
    assert differences(worker, result, mini) == []
    assert seen(result) == observed


@pytest.mark.parametrize(
    ("native", "mini", "first"),
    [
        (DDP | {"loss_divisor": 1}, miniature(), "gradient norm"),
        (DDP | {"scheduler_per_micro_batch": True}, miniature(), "learning rate"),
        (job("LowLevelZero", {"clip": 1.0}), miniature(), "change in weights"),
        (job("Gemini", HYBRID_ADAM), miniature(dtype="fp16"), "loss"),
    ],
    ids=["undivided", "scheduler-each-micro-batch", "clipped-by-the-script", "gemini-not-told-to-accumulate"],
)
def test_a_faulty_loop_shows(worker, native, mini, first):
    assert differences(worker, worker("colossalai").miniature(native, mini), mini)[0] == first


def test_gemini_does_not_clip_what_it_updates_on_the_host_in_bf16(worker):
    native = job("Gemini", HYBRID_ADAM, precision="bf16", **OFFLOADS, **CLIPPED_GEMINI)
    facts = worker("colossalai").full_size(native).facts
    assert (facts.clip_norm, facts.idle) == (0.0, ["optimizer.clip_norm"])
    fp32 = worker("colossalai").miniature(native, miniature(), facts)
    assert differences(worker, fp32, miniature(), clip=0) == []
    unclipped = job("Gemini", HYBRID_ADAM, precision="bf16", **OFFLOADS, enable_gradient_accumulation=True)
    runs = [worker("colossalai").miniature(each, miniature(dtype="bf16")) for each in (native, unclipped)]
    assert runs[0].steps[-1].changes == runs[1].steps[-1].changes


MODULE = """
from types import SimpleNamespace
import colossalai, torch, torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin
from colossalai.nn.optimizer import HybridAdam

WORLD_SIZE, MICRO_BATCH, ACCUMULATION, PRECISION, TRAIN_STEPS = 64, 3, 32, "fp16", 20

def build_plugin():
    return GeminiPlugin(precision=PRECISION, max_norm=1.0, enable_gradient_accumulation=True)

def setup(model):
    colossalai.launch_from_torch()
    assert dist.get_world_size() == WORLD_SIZE
    groups = [{"params": [p for p in model.parameters() if p.ndim > 1]}]
    groups += [{"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0}]
    optimizer = HybridAdam(groups, lr=1e-3, betas=(0.9, 0.95), weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, TRAIN_STEPS)
    booster = Booster(plugin=build_plugin())
    model, optimizer, *_ = booster.boost(model, optimizer)
    return SimpleNamespace(**locals(), data_rank=dist.get_rank(), data_size=WORLD_SIZE)

def train_step(state, batches):
    total = 0.0
    for _ in range(ACCUMULATION):
        loss = state.model(**next(batches)).loss / ACCUMULATION
        state.booster.backward(loss, state.optimizer)
        total += loss.item()
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.scheduler.step()
    return total
"""


def module(tmp_path, text=MODULE):
    (tmp_path / "train_setup.py").write_text(text)
    return {"module": str(tmp_path / "train_setup.py")}


@pytest.mark.parametrize(("loop", "accumulation"), [("ACCUMULATION", 32), ("2 * ACCUMULATION", 64)])
def test_a_modules_accumulation_is_what_it_draws(worker, tmp_path, loop, accumulation):
    native = module(tmp_path, MODULE.replace("range(ACCUMULATION)", f"range({loop})"))
    result = worker("colossalai").full_size(native)
    expected = {"accumulation": accumulation, "global_batch": 64 * 3 * accumulation, "steps": 20}
    assert facts_of(result, expected) == expected
    assert result.rates[0] == 1e-3


@pytest.mark.parametrize(("dtype", "stage"), [("fp32", 0), ("fp16", 3)])
def test_a_module_trains_by_its_own_step(worker, tmp_path, dtype, stage):
    mini = miniature(dtype=dtype)
    result = worker("colossalai").miniature(module(tmp_path), mini)
    assert differences(worker, result, mini) == []
    assert result.observed.stage == stage
    assert any("refuses fp32" in note for note in result.notes) == (dtype == "fp32")
