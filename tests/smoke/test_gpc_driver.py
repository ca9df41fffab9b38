"""The legacy engine's driver on the real ColossalAI, against a plain PyTorch loop."""

import json
import math

import pytest

from cfgx.base.files import Files
from cfgx.smoke.traces import compare_traces
from cfgx.translator.read import read_job
from cfgx.translator.write import write_job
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
    assert (whole.facts.dtype, len(whole.gaps)) == ("fp16", 2)
    assert ("AMP_TYPE.TORCH" in whole.gaps[0], "clipping" in whole.gaps[1]) == (True, True)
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


def generated(folder, target, stage):
    """What cfgx writes for a clipped fp16 ZeRO job."""
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 8,
        "gradient_clipping": 1.0,
        "optimizer": {"type": "AdamW", "params": ADAM},
        "fp16": {"enabled": True},
        "zero_optimization": {"stage": stage},
    }
    reading = read_job("ds.json", Files({"ds.json": json.dumps(config)}, disk=False), world_size=8)
    for name, text in write_job(reading, target).files.items():
        (folder / name).write_text(text)
    return {"module": str(folder / "train_setup.py")}


def test_a_module_trains_by_its_own_step(worker, tmp_path):
    native, driver = generated(tmp_path, "colossalai-gpc", stage=2), worker("colossalai-gpc")
    expected = {"global_batch": 256, "stage": 2, "dtype": "fp16", "clip_norm": 1.0}
    assert facts_of(driver.full_size(native), expected) == expected
    plain = {"optimizer": CLIENTS["optimizer"], "clip": 1.0}
    reference = worker("reference").miniature(plain, miniature(world=1))
    half = driver.miniature(native, miniature(dtype="fp16"))
    assert (half.outcome, half.observed.stage) == ("done", 2), half.message
    assert compare_traces(reference, half, miniature(dtype="fp16")) == []

    module = tmp_path / "train_setup.py"
    module.write_text(module.read_text().replace("optimizer.register_step_pre_hook(clip)", "pass"))
    unclipped = compare_traces(reference, driver.miniature(native, miniature()), miniature())
    assert unclipped[0].setting == "optimizer.clip_norm"


def test_a_module_for_another_release_is_not_refused(worker, tmp_path):
    native = generated(tmp_path, "colossalai-gpc@0.2.5", stage=3) | EARLIER
    result = worker("colossalai-gpc").full_size(native)
    assert (result.outcome, "0.2.5" in result.message) == ("cannot-run", True)


@pytest.mark.parametrize(
    ("native", "gaps"),
    [
        (job(EARLIER, gradient_accumulation=4), 1),
        (job(EARLIER, clip_grad_norm=0.0), 1),
        (job(EARLIER, gradient_accumulation=4, fp16=NAIVE), 0),
    ],
)
def test_clipping_that_the_installed_release_does_otherwise_is_a_gap(worker, native, gaps):
    assert len(worker("colossalai-gpc").full_size(native).gaps) == gaps


def test_a_script_that_clips_by_itself_does_so_without_being_run(worker):
    native = job({"clips_itself": True}, zero=zero("cuda"))
    assert facts_of(worker("colossalai-gpc").full_size(native), {"clip_norm": 1.0}) == {"clip_norm": 1.0}
