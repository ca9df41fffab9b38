"""The legacy engine's driver on the real ColossalAI, against a plain PyTorch loop."""

import math

import pytest

from tests.smoke.colossalai_jobs import CLIENTS, HYBRID_ADAM, call, differences, facts_of, miniature, seen

pytestmark = pytest.mark.frameworks


def job(script=None, **config):
    return CLIENTS | {"config": {"BATCH_SIZE": 16, "clip_grad_norm": 1.0} | config} | (script or {})


def amp(mode):
    return {"mode": {"symbol": f"colossalai.legacy.amp.AMP_TYPE.{mode}"}}


def zero(policy):
    strategy = call("colossalai.legacy.zero.shard_utils.BucketTensorShardStrategy")
    return {"model_config": {"shard_strategy": strategy, "tensor_placement_policy": policy}}


def tensor(size, mode, **more):
    return {"tensor": {"size": size, "mode": mode, **more}}


EARLIER = {"release": "0.2.5"}
RECOMPUTE = {"recompute": True}
NAIVE = amp("NAIVE")
PIPELINE = {"parallel": {"pipeline": 2}, "NUM_MICRO_BATCHES": 4}
INTERLEAVED = PIPELINE | {"model": {"num_chunks": 2}}
PLAIN = ("none", 0, False, False)


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        (
            job(gradient_accumulation=4),
            {"micro": 16, "accumulation": 4, "global_batch": 512, "dtype": "fp32"},
        ),
        (job(parallel={"data": 2}, NUM_MICRO_BATCHES=4), {"data": 8, "micro": 16, "accumulation": 1}),
        (job(gradient_accumulation=2, **PIPELINE), {"micro": 4, "accumulation": 4, "global_batch": 64}),
        (
            job(
                {"world_size": 2048},
                fp16=NAIVE,
                parallel=tensor(8, "1d") | {"pipeline": 16},
                NUM_MICRO_BATCHES=16,
            ),
            {"data": 16, "tensor": 8, "pipeline": 16, "micro": 1, "global_batch": 256, "dtype": "fp16"},
        ),
        (job({"world_size": None}, parallel=tensor(8, "2.5d", depth=2)), {"world": 8, "data": 1}),
        (job(EARLIER, zero=zero("cpu")), {"stage": 3, "offload_parameters": "cpu", "clip_norm": 1.0}),
        (job(zero=zero("cuda")), {"dtype": "fp16", "clip_norm": 0.0, "idle": ["optimizer.clip_norm"]}),
    ],
)
def test_facts_are_read_from_the_live_objects(worker, native, expected):
    assert facts_of(worker("colossalai-gpc").full_size(native), expected) == expected


def test_the_schedule_moves_once_an_update(worker):
    result = worker("colossalai-gpc").full_size(job(gradient_accumulation=4))
    assert list(result.rates) == pytest.approx([5e-4 * (1 + math.cos(math.pi * n / 20)) for n in range(20)])


@pytest.mark.parametrize(
    ("native", "words"),
    [
        (job(parallel=tensor(2, "2d")), "summa"),
        (job(parallel={"pipeline": 3}), "world size"),
        (job(parallel={"pipeline": 2}), "NUM_MICRO_BATCHES"),
        (job(BATCH_SIZE=6, **PIPELINE), "Batch size"),
        (job(fp16=NAIVE, zero=zero("cuda")), "fp16 and zero"),
        (job(**INTERLEAVED), "colossalai.zero.sharded_model"),
    ],
)
def test_a_refusal_is_the_frameworks_own(worker, native, words):
    result = worker("colossalai-gpc").full_size(native)
    assert (result.outcome, words in result.message) == ("refused", True), result.message


def test_torch_amp_is_a_gap_and_not_a_refusal(worker):
    native = job(EARLIER, fp16=amp("TORCH"))
    whole = worker("colossalai-gpc").full_size(native)
    assert (whole.facts.dtype, len(whole.gaps)) == ("fp16", 1)
    assert worker("colossalai-gpc").miniature(native, miniature(dtype="fp16")).outcome == "cannot-run"


MATCHING = {
    "data": (job(), miniature(), PLAIN),
    "accumulation": (job(EARLIER, gradient_accumulation=4), miniature(), PLAIN),
    "naive-in-fp32": (job(fp16=NAIVE, gradient_accumulation=4), miniature(), PLAIN),
    "naive": (
        job(RECOMPUTE, fp16=NAIVE, gradient_accumulation=4),
        miniature(dtype="fp16"),
        ("full", 0, False, False),
    ),
    "pipeline": (job(EARLIER | RECOMPUTE, **PIPELINE), miniature(4, pipeline=2), ("full", 0, False, False)),
    "interleaved": (
        job(EARLIER, **INTERLEAVED | {"parallel": {"pipeline": 4}}),
        miniature(pipeline=2),
        PLAIN,
    ),
    "tensor": (job(EARLIER, parallel=tensor(2, "1d")), miniature(tensor=2), PLAIN),
    "tensor-pipeline": (
        job(fp16=NAIVE, parallel=tensor(2, "1d") | {"pipeline": 2}, NUM_MICRO_BATCHES=4),
        miniature(4, tensor=2, pipeline=2, dtype="fp16"),
        PLAIN,
    ),
    "zero": (
        job(EARLIER, zero=zero("cuda"), gradient_accumulation=4),
        miniature(dtype="fp16"),
        ("none", 3, False, False),
    ),
}


@pytest.mark.parametrize(("native", "mini", "observed"), MATCHING.values(), ids=MATCHING)
def test_a_miniature_trains_as_a_plain_loop_does(worker, native, mini, observed):
    result = worker("colossalai-gpc").miniature(native, mini)
    assert differences(worker, result, mini) == []
    assert seen(result) == observed


def test_zero_no_longer_clips(worker):
    mini = miniature(dtype="fp16")
    result = worker("colossalai-gpc").miniature(job(HYBRID_ADAM, zero=zero("cpu")), mini)
    assert differences(worker, result, mini, clip=0) == []
    assert differences(worker, result, mini) != []


@pytest.mark.parametrize(
    ("native", "mini", "clip"),
    [
        (job(clip_grad_norm=0.0), miniature(), 0),
        (job(gradient_accumulation=4), miniature(), 1.0),
        (job(**PIPELINE), miniature(pipeline=2), 1.0),
        (job(EARLIER, **INTERLEAVED), miniature(pipeline=2), 1.0),
    ],
    ids=["clips-to-zero", "clips-each-micro-batch", "clips-each-stage", "two-interleaved-stages"],
)
def test_the_installed_engines_defects_are_not_hidden(worker, native, mini, clip):
    result = worker("colossalai-gpc").miniature(native, mini)
    assert "change in weights" in differences(worker, result, mini, clip)
