"""The written module on the real ColossalAI, against a plain PyTorch loop."""

import pytest

from tests.smoke.colossalai_jobs import differences, miniature, seen
from tests.translator.colossalai.plans import (
    AUTOCAST,
    FP16,
    FP32,
    OFFLOAD,
    RECOMPUTE,
    convert,
    parallel,
    zero,
)

pytestmark = pytest.mark.frameworks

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
