"""Faults from public reports on the Trainer with DeepSpeed."""

import json

import pytest

import cfgx

AUTO = dict.fromkeys(
    ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto"
)


def job(folder, flags, **sections):
    (folder / "ds.json").write_text(json.dumps(AUTO | {"zero_optimization": {"stage": 2}} | sections))
    (folder / "run.sh").write_text(
        f"torchrun --nproc_per_node 4 train.py --output_dir out --max_steps 9 --deepspeed ds.json "
        f"--per_device_train_batch_size 2 {flags}\n"
    )
    return folder / "run.sh"


def codes(path, **options):
    return {found.code for found in cfgx.check(path, **options).findings}


@pytest.mark.parametrize(
    ("flags", "enabled", "dtype"), [("--bf16", False, "bf16"), ("--bf16", "auto", "bf16"), ("", True, "fp32")]
)
def test_accelerate_adds_a_section_that_hides_the_old_bfloat16(tmp_path, flags, enabled, dtype):
    assert cfgx.show(job(tmp_path, flags, bfloat16={"enabled": enabled})).plan.precision.dtype == dtype


@pytest.mark.parametrize(
    ("release", "twice"), [("4.46.1", False), ("4.46.2", True), ("4.48.3", True), ("4.49.0", False)]
)
def test_the_releases_that_divide_the_loss_twice(tmp_path, release, twice):
    path = job(tmp_path, "--gradient_accumulation_steps 8")
    assert ("loss-divided-twice" in codes(path, dialect=f"huggingface@{release}")) == twice


@pytest.mark.parametrize(
    ("start", "warns"), [("out/checkpoint-3", True), ("True", True), ("output/checkpoint-3", False)]
)
def test_a_saved_model_is_no_checkpoint_to_resume(tmp_path, start, warns):
    path = job(tmp_path, f"--save_only_model --resume_from_checkpoint {start}")
    assert ("cannot-resume-saved-model" in codes(path)) == warns
