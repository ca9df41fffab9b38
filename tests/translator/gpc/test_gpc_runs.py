"""The written config and module on the real legacy engine, against a plain PyTorch loop."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from statistics import mean

import pytest

from cfgx.runtime.environment import kernels_folder
from tests.smoke.colossalai_jobs import differences, miniature, seen
from tests.translator.colossalai.plans import FP16, FP32, OFFLOAD, RECOMPUTE, SGD, convert, parallel, zero

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

TARGET = "colossalai-gpc"
NO_CLIP = {"optimizer.clip_norm": 0}
PIPELINE = parallel(pipeline=2)
EVERYTHING = zero(3) | OFFLOAD | {"offload.parameters": "cpu"} | RECOMPUTE
PLAIN, RECOMPUTED = ("none", 0, False, False), ("full", 0, False, False)
CELLS = {
    "fp32-accumulating": (FP32, miniature(), PLAIN),
    "fp32-unclipped": (FP32 | NO_CLIP, miniature(), PLAIN),
    "fp32-tensor-pipeline": (
        FP32 | PIPELINE | parallel(tensor=2) | RECOMPUTE,
        miniature(4, 2, 2),
        RECOMPUTED,
    ),
    "fp32-data-pipeline": (FP32 | PIPELINE, miniature(4, pipeline=2), PLAIN),
    "fp16": (FP16 | RECOMPUTE, miniature(dtype="fp16"), RECOMPUTED),
    "fp16-pipeline": (FP16 | PIPELINE | RECOMPUTE, miniature(pipeline=2, dtype="fp16"), RECOMPUTED),
    "fp16-zero-2": (FP16 | zero(2), miniature(dtype="fp16"), ("none", 2, False, False)),
    "zero-2-on-one-rank": (FP16 | zero(2) | {"parallel.world": 1}, miniature(1, dtype="fp16"), PLAIN),
    "bf16-zero-3-offload": (EVERYTHING, miniature(dtype="bf16"), ("full", 3, True, True)),
    "zero-3-forced-to-fp32": (zero(3), miniature(), PLAIN),
}


def write(folder, changes):
    output = convert(changes, TARGET)
    for name in ("config.py", "train_setup.py"):
        (folder / name).write_text(output.files[name])
    return output


@pytest.mark.parametrize(("changes", "mini", "observed"), CELLS.values(), ids=CELLS)
def test_the_output_trains_as_a_plain_loop_does(worker, tmp_path, changes, mini, observed):
    plan = write(tmp_path, changes).plan
    native = {"module": str(tmp_path / "train_setup.py")}
    full = worker(TARGET).full_size(native)
    assert full.outcome == "done", f"{full.message} ({full.log})"
    assert (full.facts.global_batch, full.facts.dtype) == (128, plan.precision.dtype)
    assert list(full.rates) == pytest.approx([plan.learning_rate(step) for step in range(20)], abs=1e-9)
    result = worker(TARGET).miniature(native, mini)
    assert differences(worker, result, mini, plan.optimizer.clip_norm) == []
    assert seen(result) == observed


def test_cached_bytecode_does_not_replace_the_config(worker, framework_python, tmp_path):
    write(tmp_path, FP32)
    config = tmp_path / "config.py"
    text = config.read_text()
    config.write_text(f"{text}\nBATCH_SIZE = 5\n")
    compiling = [framework_python, "-m", "compileall", "--invalidation-mode", "unchecked-hash", config]
    subprocess.run(compiling, check=True)
    config.write_text(text)
    assert worker(TARGET).full_size({"module": str(tmp_path / "train_setup.py")}).facts.global_batch == 128


# SGD, unlike Adam, shows a gradient that is clipped by the wrong norm.
SMALL = FP32 | SGD | {"parallel.world": 2, "batch.global": 8, "batch.micro": 1}
SMALL |= {"optimizer.lr": 0.3, "optimizer.weight_decay": 0}
HALF = FP16 | {"precision.weights": "master", "precision.loss_scale": 64}
RAMP = {"batch.ramp": ((0, 4), (2, 6), (4, 8))}
MATCHING = {
    "tied-pipeline": (SMALL | PIPELINE, 2e-5),
    "tied-pipeline-fp16": (SMALL | PIPELINE | HALF, 1e-2),
    "ramp": (SMALL | RAMP, 2e-5),
    "ramp-static-scale": (SMALL | RAMP | HALF | {"precision.dynamic_scale": False}, 1e-2),
    "zero-2": (SMALL | HALF | zero(2), 1e-2),
    "zero-3": (SMALL | HALF | zero(3), 1e-2),
    "ramp-pipeline": (SMALL | RAMP | PIPELINE, 2e-5),
}
OVERFLOW = SMALL | HALF | {"precision.loss_scale": 2**19, "precision.hysteresis": 1}


@pytest.fixture(scope="module")
def trained(framework_python, tmp_path_factory):
    """`trained(name)`: what each of the two ranks saw."""
    root = tmp_path_factory.mktemp("tied-model")
    for name, (changes, _) in (MATCHING | {"overflow": (OVERFLOW, None)}).items():
        (root / name).mkdir()
        write(root / name, changes)
    shutil.copytree(root / "zero-2", root / "zero-2-unmended")
    unmended = root / "zero-2-unmended" / "train_setup.py"
    unmended.write_text(unmended.read_text().replace("is_sharded = True", "is_sharded"))
    script = Path(__file__).with_name("tied_model.py")
    variables = {
        "PYTHONPATH": str(script.parents[3]),
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "CFGX_KERNELS": str(kernels_folder()),
        "CFGX_RUN_FOLDER": str(root),
    }
    command = [framework_python, script, *root.iterdir()]
    subprocess.run(command, env=os.environ | variables, check=True, timeout=600)

    def get(name):
        assert len(list((root / name).glob("*.json"))) == 2, (root / name / "log").read_text()[-3000:]
        return [json.loads((root / name / f"{rank}.json").read_text()) for rank in range(2)]

    return get


def losses(ranks):
    pairs = zip(*(rank["losses"] for rank in ranks), strict=True)
    return [mean(loss for loss in pair if loss is not None) for pair in pairs]


@pytest.mark.parametrize("name", MATCHING)
def test_a_tied_model_and_a_ramp_train_as_a_plain_loop_does(trained, name):
    ranks = trained(name)
    plain = ranks[0]["plain"]
    assert plain[-1] < plain[0] - 0.5
    assert losses(ranks) == pytest.approx(plain, abs=MATCHING[name][1])


def test_an_overflow_moves_neither_weights_nor_schedule(trained):
    ranks = trained("overflow")
    plain, ticks = ranks[0]["plain"], ranks[0]["ticks"]
    assert ticks[0] == 0 < ticks[-2]
    assert losses(ranks) == pytest.approx([plain[done] for done in [0, *ticks[:-1]]], abs=2e-2)


def test_stage_2_needs_its_norm_mended(trained):
    ranks = trained("zero-2-unmended")
    assert losses(ranks) != pytest.approx(ranks[0]["plain"], abs=2e-2)
