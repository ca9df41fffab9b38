"""The written module on the real ColossalAI, against a plain PyTorch loop."""

import json
from statistics import mean

import pytest

from tests.smoke.colossalai_jobs import differences, miniature, seen
from tests.translator.colossalai.forking import run_on_folders
from tests.translator.colossalai.plans import (
    AUTOCAST,
    FP16,
    FP32,
    OFFLOAD,
    RECOMPUTE,
    SGD,
    convert,
    parallel,
    zero,
)

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

EVERYTHING = zero(3) | OFFLOAD | {"offload.parameters": "cpu"} | RECOMPUTE
SEQUENCE = parallel(tensor=2, sequence=True)
PLAIN = ("none", 0, False, False)
CELLS = {
    "ddp": (FP32, miniature(), PLAIN),
    "fp16-autocast": (FP16 | AUTOCAST, miniature(dtype="fp16"), PLAIN),
    "bf16-autocast": (AUTOCAST, miniature(dtype="bf16"), PLAIN),
    "master-weights": (FP16 | RECOMPUTE, miniature(dtype="fp16"), ("full", 0, False, False)),
    "zero-1": (zero(1), miniature(), ("none", 1, False, False)),
    "zero-2-offload": (zero(2) | OFFLOAD, miniature(dtype="bf16"), ("none", 2, True, False)),
    "gemini-fp16": (FP16 | zero(3), miniature(dtype="fp16"), ("none", 3, False, False)),
    "gemini-bf16-offloads": (EVERYTHING, miniature(dtype="bf16"), ("full", 3, True, True)),
    "sequence": (SEQUENCE, miniature(tensor=2), PLAIN),
    "sequence-zero-1": (
        FP16 | SEQUENCE | zero(1),
        miniature(4, tensor=2, dtype="fp16"),
        ("none", 1, False, False),
    ),
    "tensor-pipeline": (
        SEQUENCE | parallel(pipeline=2) | RECOMPUTE,
        miniature(4, 2, 2),
        ("full", 0, False, False),
    ),
    "interleaved": (parallel(pipeline=2, chunks=2), miniature(pipeline=2), PLAIN),
}


@pytest.mark.parametrize(("changes", "mini", "observed"), CELLS.values(), ids=CELLS)
def test_the_module_trains_as_a_plain_loop_does(worker, tmp_path, changes, mini, observed):
    output = convert(changes)
    (tmp_path / "train_setup.py").write_text(output.files["train_setup.py"])
    native = {"module": str(tmp_path / "train_setup.py")}
    full = worker("colossalai").full_size(native)
    assert full.outcome == "done", f"{full.message} ({full.log})"
    assert full.facts.global_batch == 128
    assert list(full.rates) == pytest.approx(
        [output.plan.learning_rate(step) for step in range(20)], abs=1e-9
    )
    result = worker("colossalai").miniature(native, mini)
    assert differences(worker, result, mini) == []
    assert seen(result) == observed


# SGD, unlike Adam, shows a gradient that is clipped by the wrong norm.
SMALL = FP32 | SGD | {"parallel.world": 2, "batch.global": 8, "batch.micro": 1, "optimizer.lr": 0.3}
HALF = {"precision.dtype": "bf16", "precision.weights": "master"}
OVERFLOWING = FP16 | {"precision.loss_scale": 2**18, "precision.hysteresis": 1, "precision.weights": "master"}
ADAM = {"parallel.world": 2, "batch.global": 8, "batch.micro": 1, "optimizer.lr": 0.01}
RAMP = {"batch.ramp": ((0, 4), (2, 6), (4, 8))}
MATCHING = {
    "gpt2-data": ("gpt2", SMALL | HALF | FP16 | {"precision.loss_scale": 64}, 1e-2),
    "gpt2-tensor": ("gpt2", SMALL | parallel(tensor=2), 2e-5),
    "gpt2-sequence": ("gpt2", SMALL | SEQUENCE, 2e-5),
    "gpt2-pipeline": ("gpt2", SMALL | parallel(pipeline=2), 2e-5),
    "context": ("llama", SMALL | parallel(context=2), 2e-5),
    "qwen2-context": ("qwen2", SMALL | parallel(context=2), 2e-5),
    "mixtral-interleaved": ("mixtral", SMALL | parallel(pipeline=2, chunks=2), 2e-5),
    "ramp": ("llama", SMALL | RAMP | zero(1), 2e-5),
    "ramp-pipeline": ("llama", SMALL | RAMP | parallel(pipeline=2), 2e-5),
    "ramp-interleaved": ("llama", SMALL | RAMP | parallel(pipeline=2, chunks=2), 2e-5),
    "experts": (
        "mixtral",
        SMALL | HALF | parallel(expert=2) | {"optimizer.clip_norm": 0, "optimizer.lr": 0.03},
        5e-2,
    ),
}
OVERFLOWS = {f"overflow-{stage}": ("llama", ADAM | OVERFLOWING | zero(stage), None) for stage in (0, 2, 3)}
DROPOUT = {"dropout": ("gpt2-dropout", SMALL | parallel(tensor=2), None)}
# These run again without the function that mends them.
MENDS = {"gpt2-tensor": "count_fused_weights()", "dropout": "restore_dropout(model)"}


@pytest.fixture(scope="module")
def trained(framework_python, tmp_path_factory):
    """`trained(name)`: what each of the two ranks saw."""
    root = tmp_path_factory.mktemp("two-ranks")
    for name, (model, changes, _) in (MATCHING | OVERFLOWS | DROPOUT).items():
        texts = {name: convert(changes).files["train_setup.py"]}
        if name in MENDS:
            texts[f"{name}-unmended"] = texts[name].replace(f"    {MENDS[name]}\n", "")
        for folder, text in texts.items():
            (root / folder).mkdir()
            (root / folder / "model.txt").write_text(model)
            (root / folder / "train_setup.py").write_text(text)
    run_on_folders(framework_python, "two_ranks.py", root, list(root.iterdir()))

    def get(name):
        assert len(list((root / name).glob("*.json"))) == 2, (root / name / "log").read_text()[-3000:]
        return [json.loads((root / name / f"{rank}.json").read_text()) for rank in range(2)]

    return get


def losses(ranks):
    pairs = zip(*(rank["losses"] for rank in ranks), strict=True)
    return [mean(loss for loss in pair if loss is not None) for pair in pairs]


@pytest.mark.parametrize("name", MATCHING)
def test_other_models_and_layouts_train_as_a_plain_loop_does(trained, name):
    ranks = trained(name)
    plain = ranks[0]["plain"]
    assert plain[-1] < plain[0] - 0.5
    assert losses(ranks) == pytest.approx(plain, abs=MATCHING[name][2])


def test_gpt2_needs_its_norm_mended(trained):
    ranks = trained("gpt2-tensor-unmended")
    assert losses(ranks) != pytest.approx(ranks[0]["plain"], abs=1e-3)


@pytest.mark.parametrize(("name", "alike"), [("dropout", True), ("dropout-unmended", False)])
def test_tensor_ranks_keep_equal_copies_under_dropout(trained, name, alike):
    first, second = trained(name)
    assert (first["norms"] == second["norms"]) == alike


@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_moves_neither_weights_nor_schedule(trained, name):
    ranks = trained(name)
    plain, ticks = ranks[0]["plain"], ranks[0]["ticks"]
    assert ticks[0] == 0 < ticks[-2]
    assert losses(ranks) == pytest.approx([plain[done] for done in [0, *ticks[:-1]]], abs=2e-2)
