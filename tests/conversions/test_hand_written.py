"""`cfgx verify` on pairs that cfgx did not write, and on the first story."""

import json
from pathlib import Path

import pytest

import cfgx
from tests.conversions.running import reasons

pytestmark = pytest.mark.frameworks

STORY = Path(__file__).parents[2] / "examples" / "stories" / "1-megatron-to-gpc"
WARM_UP = {"warmup_max_lr": 1e-4, "warmup_num_steps": 100, "total_num_steps": 2000}
CONFIG = {
    "train_batch_size": 64,
    "train_micro_batch_size_per_gpu": 2,
    "gradient_clipping": 1.0,
    "zero_optimization": {"stage": 1},
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-4, "weight_decay": 0.1}},
    "scheduler": {"type": "WarmupDecayLR", "params": WARM_UP},
}
# DeepSpeed's Adam is AdamW, it clips at 1 by default, and its warm-up is logarithmic.
RESPELT = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "zero_optimization": {"stage": 2},
    "optimizer": {"type": "Adam", "params": {"lr": 1e-4, "betas": [0.9, 0.999], "weight_decay": 0.1}},
    "scheduler": {"type": "WarmupDecayLR", "params": WARM_UP | {"warmup_type": "log"}},
}


@pytest.fixture(autouse=True)
def on_the_running_frameworks(monkeypatch, conversions):
    """The public functions would import each framework again."""

    def verify_sides(source, target, options, progress, hop=None):
        """The checkpoint hop has tests of its own, and needs workers that are started anew."""
        return conversions.verify(source, target, options)

    monkeypatch.setattr("cfgx.smoke.verify.verify_sides", verify_sides)


def failing(verdict):
    return {
        each.setting: (each.source, each.target)
        for each in reversed(verdict.differences)
        if each.effect == "fails"
    }


def test_the_hand_port_fails_with_the_reasons():
    verdict = cfgx.verify(STORY / "megatron.sh", STORY / "hand_port.py")
    assert (verdict.status, verdict.faults, verdict.first_difference.setting) == (
        "failed",
        [],
        "batch.global",
    )
    assert failing(verdict)["batch.global"] == (64, 8)
    assert failing(verdict)["optimizer.clip_norm"] == (1.0, 0.0)
    assert failing(verdict)["optimizer.decay_mode"] == ("decoupled", "coupled")


@pytest.mark.representative
def test_the_conversion_of_the_same_job_passes(tmp_path):
    conversion = cfgx.convert(STORY / "megatron.sh", "colossalai-gpc", output=tmp_path, verify=True)
    assert (conversion.verification.status, reasons(conversion.verification)) == ("passed", [])
    assert conversion.ok


def verify_configs(folder, other):
    for name, config in (("a.json", CONFIG), ("b.json", other)):
        (folder / name).write_text(json.dumps(config))
    return cfgx.verify(folder / "a.json", folder / "b.json", world_size=8)


def test_two_spellings_of_one_deepspeed_job_pass(tmp_path):
    verdict = verify_configs(tmp_path, RESPELT)
    assert (verdict.status, reasons(verdict)) == ("passed", [])


def test_two_deepspeed_jobs_that_warm_up_differently_fail(tmp_path):
    linear = {"type": "WarmupDecayLR", "params": WARM_UP | {"warmup_type": "linear"}}
    verdict = verify_configs(tmp_path, RESPELT | {"scheduler": linear})
    assert verdict.status == "failed"
    assert (verdict.first_difference.setting, verdict.first_difference.step) == ("schedule", 3)
