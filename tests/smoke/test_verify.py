"""Whole verifications: correct pairs pass, and every planted mistranslation is caught and blamed."""

import json

import pytest

from cfgx.smoke.options import SmokeOptions
from tests.smoke.jobs import ADAM, BF16, CPU, REFERENCE, deepspeed, in_train_step, module, zero

pytestmark = pytest.mark.frameworks

AT_FULL_SIZE = {
    "accumulation doubled": ('_steps": 4', '_steps": 8', "batch.global"),
    "micro batch halved": ('_gpu": 4', '_gpu": 2', "batch.global"),
    "another world": ("WORLD_SIZE = 16", "WORLD_SIZE = 8", "batch.global"),
    "another precision": ('"enabled": false', '"enabled": true', "precision.dtype"),
    "clipping lost": ('clipping": 1.0', 'clipping": 0', "optimizer.clip_norm"),
    "another limit": ('clipping": 1.0', 'clipping": 0.5', "optimizer.clip_norm"),
    "another rate": ("3e-4", "3.1e-4", "optimizer.lr"),
    "a wrong beta1": ("[0.9,", "[0.85,", "optimizer.beta1"),
    "a wrong beta2": ("0.95]", "0.999]", "optimizer.beta2"),
    "a wrong epsilon": ("1e-8", "1e-6", "optimizer.eps"),
    "decay lost": (', "weight_decay": 0.01', "", "optimizer.weight_decay"),
    "coupled decay": (
        '"AdamW", "params": {',
        '"Adam", "params": {"adam_w_mode": false, ',
        "optimizer.decay_mode",
    ),
    "another optimizer": ('"AdamW"', '"Lamb"', "optimizer.name"),
    "a shorter run": ("TRAIN_STEPS = 20_000", "TRAIN_STEPS = 19_999", "run.steps"),
    "schedule one step off": (
        "(optimizer, factor)",
        "(optimizer, lambda step: factor(step + 1))",
        "schedule",
    ),
    "logarithmic warm-up": ("step / WARMUP_STEPS", "math.log(step + 1, WARMUP_STEPS)", "schedule"),
    "a longer warm-up": ("WARMUP_STEPS = 2_000", "WARMUP_STEPS = 2_001", "schedule"),
    "a wrong end of decay": ("DECAY_STEPS = 20_000", "DECAY_STEPS = 20_001", "schedule"),
    "linear decay": ("(1 + math.cos(math.pi * progress)) / 2", "1 - progress", "schedule"),
    "scheduler lost": (" lr_scheduler=build_scheduler,", "", "schedule"),
    "recompute lost": ("RECOMPUTE = True", "RECOMPUTE = False", "recompute.mode"),
}
IN_MINIATURE = {
    "loss divided twice": ("backward(loss)", "backward(loss / accumulation)", "batch.accumulation"),
    "a micro-batch thrown away": (*in_train_step("next(batches)"), "batch.accumulation"),
    "every rank on the same data": ("torch.distributed.get_rank()", "0", "batch.accumulation"),
    "scheduler stepped for each micro-batch": (
        "engine.step()",
        "engine.step(); state.scheduler.step()",
        "schedule",
    ),
    "biases decayed": (', "weight_decay": 0.0}', "}", "optimizer.no_decay"),
    "clipping undone in the loop": (*in_train_step("state.optimizer.clip_grad = 0"), "optimizer.clip_norm"),
    "recompute that does nothing": ("model.gradient_checkpointing_enable()", "pass", "recompute.mode"),
}


@pytest.mark.representative
def test_a_correct_module_passes(smoke, tmp_path):
    verdict = smoke.verify(REFERENCE, module(tmp_path))
    assert (verdict.status, verdict.faults, verdict.gaps, verdict.logs) == ("passed", [], [], None)
    assert verdict.releases["target"]["deepspeed"] == "0.20.3"
    assert "the schedules agree over 20,000 steps" in verdict.checked
    assert "target: sharding stage (1) was observed" in verdict.checked
    assert [(each.setting, each.effect) for each in verdict.differences] == [("sharding.stage", "layout")]
    assert json.loads(json.dumps(verdict.to_json()))["first_difference"] is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ds_config.json", "train_setup.py"]


def test_two_configs_that_differ_in_layout_pass(smoke):
    other_batches = {"train_micro_batch_size_per_gpu": 16, "gradient_accumulation_steps": 1}
    verdict = smoke.verify(deepspeed(zero(1) | BF16), deepspeed(zero(2) | BF16 | other_batches))
    assert verdict.status == "passed"
    assert {curve.stage for curve in verdict.curves} == {"full size", "fp32", "bf16"}


@pytest.mark.parametrize("name", AT_FULL_SIZE)
def test_caught_at_full_size(smoke, tmp_path, name):
    old, new, setting = AT_FULL_SIZE[name]
    untested = ('"gradient_clipping"', '"zero_allow_untested_optimizer": true, "gradient_clipping"')
    (verdict,) = smoke.verify_at_full_size([(REFERENCE, module(tmp_path, (old, new), untested))])
    assert (verdict.status, verdict.faults) == ("failed", [])
    assert verdict.first_difference.setting == setting


@pytest.mark.parametrize("name", IN_MINIATURE)
def test_caught_in_miniature(smoke, tmp_path, name):
    old, new, setting = IN_MINIATURE[name]
    verdict = smoke.verify(REFERENCE, module(tmp_path, (old, new)))
    assert (verdict.status, verdict.faults) == ("failed", [])
    assert verdict.first_difference.stage != "full size"
    assert verdict.first_difference.setting == setting


def test_a_very_high_rate_does_not_turn_rounding_into_a_difference(smoke):
    script = {"optimizer": {"call": "torch.optim.AdamW", "kwargs": {"lr": 0.1}}, "scheduler": None}
    verdict = smoke.verify(
        REFERENCE | script, deepspeed(zero(1) | BF16, **script), SmokeOptions(allow=["precision"])
    )
    assert {each.stage for each in verdict.differences} == {"full size"}
    assert "steps 1 to 2 train the same in fp32" in verdict.checked


def test_offload_that_does_nothing_is_caught(smoke):
    pair = deepspeed(zero(2, offload_optimizer=CPU)), deepspeed(zero(0, offload_optimizer=CPU))
    (verdict,) = smoke.verify_at_full_size([pair])
    assert (verdict.status, verdict.first_difference.setting) == ("failed", "offload.optimizer")


def test_an_allowed_difference_and_its_effects_do_not_fail(smoke):
    verdict = smoke.verify(REFERENCE, REFERENCE | {"clip": 0}, SmokeOptions(allow=["optimizer.clip_norm"]))
    assert verdict.status == "passed"
    assert {each.effect for each in verdict.differences} == {"allowed"}
    assert "change in weights" in {each.quantity for each in verdict.differences}


def test_weights_that_do_not_move_do_not_pass(smoke):
    still = REFERENCE | {"optimizer": {"call": "torch.optim.AdamW", "kwargs": ADAM | {"lr": 0.0}}}
    verdict = smoke.verify(still, still)
    assert verdict.status == "partial"
    assert "did not move" in verdict.gaps[0]


def test_an_unknown_schedule_runs_a_stand_in_on_both_sides(smoke, tmp_path):
    left_open = ("return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)", "raise NotImplementedError")
    verdict = smoke.verify(REFERENCE, module(tmp_path, left_open))
    assert (verdict.status, verdict.first_difference) == ("partial", None)
    assert verdict.gaps == ["target: its schedule is not known, so both sides ran the same stand-in"]


def test_a_required_input_is_stood_in_for_too(smoke, tmp_path):
    required = ("WARMUP_STEPS = 2_000", "import os; WARMUP_STEPS = float(os.environ['WARMUP_END'])")
    verdict = smoke.verify(REFERENCE, module(tmp_path, required))
    assert (verdict.status, verdict.first_difference) == ("partial", None)
    assert "steps 1 to 6 train the same in fp32" in verdict.checked


def test_an_unknown_optimizer_runs_a_stand_in_on_both_sides(smoke):
    verdict = smoke.verify(REFERENCE | {"optimizer": {"unknown": "built elsewhere"}}, deepspeed())
    assert (verdict.status, verdict.first_difference) == ("partial", None)
    assert "steps 1 to 6 train the same in fp32" in verdict.checked


def test_a_refusal_is_the_targets_fault_but_not_the_sources(smoke):
    refused = deepspeed({"train_batch_size": 7})
    source, target = smoke.verify(refused, REFERENCE), smoke.verify(REFERENCE, refused)
    assert (source.status, target.status) == ("partial", "failed")
    assert "source, full size: its own framework rejects it" in source.gaps[0]


def test_a_module_is_imported_only_when_that_is_asked_for(smoke, tmp_path):
    mark = tmp_path / "imported"
    native = deepspeed() | module(tmp_path, ("WORLD_SIZE = 16", f"WORLD_SIZE = 16; open({str(mark)!r}, 'w')"))
    verdict = smoke.verify(native, REFERENCE, SmokeOptions(target_is_generated=True))
    assert (verdict.status, verdict.first_difference) == ("partial", None)
    assert any("runs only under --execute" in each for each in verdict.gaps)
    assert not mark.exists()


@pytest.mark.parametrize(
    "scheduler",
    [
        {"call": "builtins.print"},
        {"call": "torch.optim.lr_scheduler.math.sqrt"},
        {"call": "torch.optim.lr_scheduler.LambdaLR", "source": "import json\ndef factor(step): return 1"},
    ],
)
def test_only_a_frameworks_own_constructors_are_called(smoke, scheduler):
    assert smoke.read_back(REFERENCE | {"scheduler": scheduler}).outcome == "cannot-run"


def test_a_very_long_run_is_read_to_its_end(smoke):
    source = "def factor(step):\n    return max(0.0, 1 - step / {})\n"
    call = {"call": "torch.optim.lr_scheduler.LambdaLR"}
    long = REFERENCE | {"steps": 10**9, "scheduler": call | {"source": source.format(10**9)}}
    other = long | {"scheduler": call | {"source": source.format("(10**9 if step < 10**8 else 10**8)")}}
    (verdict,) = smoke.verify_at_full_size([(long, other)])
    assert 10**8 < verdict.first_difference.step < 1.001 * 10**8
