"""`convert --native`: built-in schedulers and options only, and a row for what they cannot say."""

import re

import pytest

import cfgx
from cfgx.translator.ledger import build_ledger
from cfgx.translator.round_trip import read_back, unexplained
from tests.translator.megatron.jobs import (
    COUPLED,
    CURVES,
    LLAMA,
    UNKNOWN,
    convert,
    curve,
    model,
    optimizer,
    rates,
)

TARGETS = ["megatron", "deepspeed", "colossalai", "colossalai-gpc", "huggingface"]
STEPWISE = [name for name in CURVES if not name.startswith("ramp")]


def gap_rows(output):
    return [row for row in build_ledger(output) if "largest difference" in row.note]


def assert_the_gap_is_told(output):
    back = read_back(output, "out")
    gaps = [abs(ours - theirs) for ours, theirs in zip(rates(output.plan), rates(back.plan), strict=True)]
    rows = gap_rows(output)
    assert "entry.py" not in output.files
    assert not any("def learning_rate" in text for text in output.files.values())
    assert not [each for each in unexplained(output, back) if each.key.startswith("schedule")]
    if max(gaps) < 1e-6 * output.plan.optimizer.lr:
        assert not rows
        return 0
    (row,) = rows
    size, step = re.search(r"is (\d\S*) .* at step (\d+)", row.note).groups()
    assert row.fate == "changed"
    assert float(size) == pytest.approx(max(gaps), rel=5e-3)
    assert gaps[int(step) - 1] == pytest.approx(max(gaps))
    return max(gaps) / output.plan.optimizer.lr


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", STEPWISE)
def test_the_row_gives_the_largest_gap_of_any_step(name, target):
    assert_the_gap_is_told(convert(CURVES[name][0], target, native=True))


@pytest.mark.parametrize("target", TARGETS)
def test_an_offset_of_one_step_costs_one_step_of_warm_up(target):
    late = curve(warmup_start=1, warmup_end=2001, decay_end=50_001) | {"run.steps": 50_000}
    assert assert_the_gap_is_told(convert(late, target, native=True)) <= 2.01 / 2000


def test_megatron_keeps_a_ramp():
    assert assert_the_gap_is_told(convert(CURVES["ramp, logarithmic"][0], native=True)) > 0


@pytest.mark.parametrize("target", ["megatron", "huggingface"])
@pytest.mark.parametrize(
    ("changes", "key"),
    [
        (COUPLED, "optimizer.decay_mode"),
        (optimizer(no_decay="none"), "optimizer.no_decay"),
        (optimizer(no_decay="names", no_decay_names=("embed",)), "optimizer.no_decay"),
        (curve(warmup="log", warmup_end=UNKNOWN), "schedule.decay"),
    ],
)
def test_what_a_patch_would_do_is_changed(changes, key, target):
    assert convert(changes, target).outcomes[key].fate == "exact"
    output = convert(changes, target, native=True)
    assert output.outcomes[key].fate == "changed"
    assert "entry.py" not in output.files


@pytest.mark.parametrize(
    ("changes", "key", "target"),
    [
        (LLAMA | model(output_init="plain"), "model.output_init", "megatron"),
        (optimizer(no_decay=UNKNOWN), "optimizer.no_decay", "megatron"),
        ({"batch.loss_mean": "micro-batch"}, "batch.loss_mean", "huggingface@4.49"),
    ],
)
def test_what_only_one_target_patches_is_changed(changes, key, target):
    output = convert(changes, target, native=True)
    assert output.outcomes[key].fate == "changed"
    assert "entry.py" not in output.files


def test_the_gap_has_to_be_allowed(tmp_path):
    source = tmp_path / "ds_config.json"
    source.write_text(
        """{"train_batch_size": 8, "train_micro_batch_size_per_gpu": 1,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "weight_decay": 0}},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 100, "warmup_type": "linear"}}}"""
    )
    options = {"world_size": 8, "native": True, "verify": False, "output": tmp_path / "out", "force": True}
    assert not cfgx.convert(source, "megatron", **options).ok
    assert cfgx.convert(source, "megatron", allow=["schedule"], **options).ok
