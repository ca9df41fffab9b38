"""The engine object against DeepSpeed's own, on one script with many habits."""

import json

import pytest

from cfgx import codemod
from cfgx.smoke.before_after.records import differences

pytestmark = pytest.mark.frameworks
BF16 = {"bf16": {"enabled": True}}
OVERFLOWING = {"fp16": {"enabled": True, "initial_scale_power": 15, "hysteresis": 1}}
CYCLE = {"cycle_min_lr": 0.01, "cycle_max_lr": 0.03, "cycle_first_step_size": 2, "decay_step_size": 1}
ONE_CYCLE = {"scheduler": {"type": "OneCycle", "params": CYCLE | {"decay_lr_rate": 0.5}}}


def migrated_copy(harness, **options):
    folder = harness.copy("deepspeed/habits")
    assert codemod(folder, "deepspeed", "colossalai", write=True, **options).ok
    return folder


@pytest.fixture(scope="module")
def folders(harness):
    return harness.copy("deepspeed/habits"), migrated_copy(harness)


def agree(harness, old, new, stage, more, habits):
    flags = f"train.py --stage {stage} --more '{json.dumps(more)}' --habits {habits}\n"
    (old / "run.sh").write_text(f"deepspeed --num_gpus 2 {flags}")
    (new / "run.sh").write_text(f"torchrun --nproc_per_node 2 {flags}")
    assert differences(harness.run(old, "deepspeed"), harness.run(new, "colossalai")) == []
    before, after = (json.loads((folder / "seen1.json").read_text()) for folder in (old, new))
    assert after == pytest.approx(
        before, rel=2e-2 if {"bf16", "fp16", "torch_autocast"} & set(more) else 1e-4
    )


@pytest.mark.parametrize(
    ("stage", "more", "habits"),
    [
        (0, {}, "unused batch-norm own-clipping clamps reloads two-backwards"),
        (0, ONE_CYCLE, "unused-on-one-rank zero-grad hooks"),
        (0, BF16, "unused reloads"),
        (1, {}, "unused own-clipping clamps reads hooks norms chosen-schedule"),
        (1, OVERFLOWING, "reloads"),
        (2, {}, "unused batch-norm zero-grad own-clipping two-backwards reloads reads hooks"),
        (2, {}, "critic"),
        (2, {"fp16": {"enabled": True, "initial_scale_power": 4}}, "norms"),
        (3, {}, "unused two-backwards reloads"),
        (3, {}, "zero-grad"),
        (1, {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}, "unused"),
    ],
)
def test_it_does_what_deepspeed_does(harness, folders, stage, more, habits):
    agree(harness, *folders, stage, more, habits)


def test_gemini_for_a_user_who_asks(harness, folders):
    sharded = migrated_copy(harness, values={"sharding.stage": "3"})
    assert "engine_class=GeminiEngine" in (sharded / "train.py").read_text()
    agree(harness, folders[0], sharded, 3, BF16, "two-backwards reloads")
